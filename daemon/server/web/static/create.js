// The dialogs that make a session: a new one, or a fork.

import { complain, EXACT, field, formDialog, given, selectOf } from "./controls.js";
import { fill, h, newId } from "./dom.js";
import { optionControl } from "./options.js";
import { newKey, rpc } from "./rpc.js";
import { linkTo, sessions } from "./sessions.js";
import { inBrowser, inTab } from "./storage.js";
import { APPROVALS, titleOf } from "./words.js";

const open = (session) => (location.hash = linkTo(session));

/** Deletes a session that was ready just before its dialog was cancelled. */
const discard = ({ sessionId }) => rpc.insist("session.delete", { sessionId, force: true }).catch(complain);

async function providerField(preferred) {
  const { providers, default: usual } = await rpc.call("provider.list");
  const ready = providers.filter((provider) => provider.available);
  const missing = providers.filter((provider) => !provider.available);
  const options = (list) => list.map(({ name }) => h("option", { value: name }, name));
  const select = h(
    "select",
    {},
    options(ready),
    missing.length > 0 && h("optgroup", { label: "Not available" }, options(missing)),
  );
  select.value = [preferred, usual].find((name) => ready.some((provider) => provider.name === name));
  if (!ready.some(({ name }) => name === select.value)) select.selectedIndex = 0;
  const element = field("Provider", select, " ");
  const describe = () => {
    const { available, description, reason } = providers.find(({ name }) => name === select.value);
    element.lastChild.textContent = available ? description : reason;
  };
  select.addEventListener("change", describe);
  describe();
  return { element, select };
}

/** An agent lists models and modes only once it runs, so the choices come from its latest session. */
function settingFields(provider, recent) {
  const known = recent.find((session) => session.provider === provider)?.configOptions ?? [];
  return ["Model", "Mode"].map((label) => {
    const name = label.toLowerCase();
    const option =
      known.find(({ id }) => id === name) ?? known.find(({ category }) => category === name) ?? {};
    const { control, beside, read } = optionControl(option);
    return { name, read, element: [field(label, control), beside] };
  });
}

export async function createSession() {
  const provider = await providerField(inBrowser.get("provider")).catch(complain);
  if (!provider || document.querySelector("dialog")) return;
  const recent = sessions.all().sort((a, b) => b.created - a.created);
  const folders = [
    ...new Set([inTab.get("folder"), ...recent.map((s) => s.worktree?.repository ?? s.cwd)]),
  ].filter(Boolean);
  const suggestions = h(
    "datalist",
    { id: newId() },
    folders.slice(0, 30).map((value) => h("option", { value })),
  );
  const folder = h("input", {
    ...EXACT,
    required: true,
    list: suggestions.id,
    value: folders[0],
    placeholder: "~/src/project",
  });
  const title = h("input", { maxlength: 1024, placeholder: "Optional" });
  const approve = selectOf(APPROVALS);
  const worktree = h("input", {
    ...EXACT,
    placeholder: "None",
    oninput: () => (base.disabled = !given(worktree)),
  });
  const base = h("input", { ...EXACT, placeholder: "HEAD", disabled: true });
  const delegate = h("input", { type: "checkbox" });

  let settings;
  const pair = h("div.pair");
  const showSettings = () =>
    fill(
      pair,
      (settings = settingFields(provider.select.value, recent)).map((s) => s.element),
    );
  provider.select.addEventListener("change", showSettings);
  showSettings();

  formDialog({
    title: "New session",
    body: [
      provider.element,
      field("Folder", folder, "On the daemon's machine. Begin with / or ~."),
      suggestions,
      pair,
      h("div.pair", {}, field("Title", title), field("Approvals", approve)),
      h("div.pair", {}, field("Worktree", worktree), field("Branch from", base)),
      h("p.hint.tucked", {}, "Name a worktree to give the agent a git branch and files of its own."),
      h("label.check", {}, delegate, "Let the agent start other agents"),
    ],
    action: "Start",
    busy: "Starting…",
    submit(signal) {
      inBrowser.set("provider", provider.select.value);
      return rpc.insist(
        "session.create",
        {
          provider: provider.select.value,
          cwd: folder.value.trim(),
          title: given(title),
          config: Object.fromEntries(settings.map(({ name, read }) => [name, read()])),
          approve: approve.value,
          worktree: given(worktree) && { name: given(worktree), base: given(base) },
          delegate: delegate.checked || undefined,
          key: newKey(),
        },
        signal,
      );
    },
    then: open,
    tooLate: discard,
  });
}

export async function forkSession(session) {
  const provider = await providerField(session.provider).catch(complain);
  if (!provider) return;
  const title = h("input", { maxlength: 1024, value: `Fork of ${titleOf(session)}`.slice(0, 1024) });
  formDialog({
    title: "Fork this session",
    body: [
      h(
        "p",
        {},
        "The new agent is given a digest of the conversation so far. This session is left as it is.",
      ),
      provider.element,
      field("Title", title),
    ],
    action: "Fork",
    busy: "Forking…",
    submit: (signal) =>
      rpc.insist(
        "session.fork",
        {
          sessionId: session.sessionId,
          provider: provider.select.value,
          title: given(title),
          key: newKey(),
        },
        signal,
      ),
    then: open,
    tooLate: discard,
  });
}
