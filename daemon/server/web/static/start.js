// The form that starts work: a session, a job in a new session, or a job in one that exists.

import { checkInput, complain, EXACT, field, formDialog, selectOf } from "./controls.js";
import { discard, openSession, providerField } from "./create.js";
import { fill, h, newId } from "./dom.js";
import { Fields } from "./fields.js";
import { requestsFor } from "./launch.js";
import { optionControl } from "./options.js";
import { rpc } from "./rpc.js";
import { sessions } from "./sessions.js";
import { openJob } from "./status.js";
import { inBrowser, inTab } from "./storage.js";
import { APPROVALS, titleOf } from "./words.js";

/** A job that is started here is seldom watched, so it waits out a limit and goes on after a crash. */
const JOB_DEFAULTS = { max_turns: 10, on_limit: "wait", on_crash: "continue" };
/** How many sessions a job is offered to follow. */
const MOST_OFFERED = 12;

const pair = (...children) => h("div.pair", {}, children);
const latestFirst = () => sessions.all().sort((a, b) => b.created - a.created);

function afterField(fields, ownId) {
  const offered = latestFirst()
    .filter((one) => one.sessionId !== ownId && !one.parentId && one.state !== "archived")
    .filter((one) => openJob(one) || (one.job && one.unlanded))
    .slice(0, MOST_OFFERED);
  const choices = fields.several(
    "after",
    Object.fromEntries(offered.map((one) => [one.sessionId, titleOf(one)])),
  );
  return (
    choices.children.length > 0 &&
    h("fieldset", {}, h("legend", {}, "Start after these jobs are done"), choices)
  );
}

function jobFields(fields, providers, session) {
  const others = providers.filter(({ name, available }) => available && name !== session?.provider);
  const handOvers = Object.fromEntries(others.map(({ name }) => [`${name},wait`, `Hand over to ${name}`]));
  return [
    field(
      "Check",
      fields.text("until", checkInput()),
      "A shell command to run after each turn. Until it passes, its output is the next prompt.",
    ),
    field(
      "Protected files",
      fields.words("protect", "None"),
      "Patterns, such as data/**, to guard as the tests and their settings are.",
    ),
    h(
      "div.pair.narrow",
      { role: "group", "aria-label": "Budget" },
      field("Max turns", fields.number("max_turns", { placeholder: JOB_DEFAULTS.max_turns })),
      field("Max minutes", fields.minutes("max_time")),
      field("Max tokens", fields.number("max_tokens")),
      field("Max cost", fields.number("max_cost", { min: 0.01, step: "any" })),
    ),
    pair(
      field(
        "At a usage limit",
        fields.text("on_limit", selectOf({ wait: "Wait", fail: "Fail", ...handOvers })),
      ),
      field("After a crash", fields.text("on_crash", selectOf({ continue: "Go on", fail: "Fail" }))),
    ),
    afterField(fields, session?.sessionId),
    (!session || session.worktree) && fields.flag("land", "Land the work once it is done"),
  ];
}

const ASKS = "This session asks you for approvals, and the job waits for each.";

export async function startJob(session) {
  const listed = await rpc.call("provider.list").catch(complain);
  if (!listed) return;
  const fields = new Fields(`start.${session.sessionId}`);
  fields.setDefaults({ ...JOB_DEFAULTS, until: session.job?.until, protect: session.job?.protect });
  const task = fields.text("task", h("textarea", { rows: 4, required: true }));
  task.addEventListener("input", () =>
    task.setCustomValidity(task.value.trim() ? "" : "Say what is to be done."),
  );
  formDialog({
    title: "Start a job",
    body: [
      field("Task", task),
      jobFields(fields, listed.providers, session),
      session.approve === "ask" && h("p.hint", {}, ASKS),
    ],
    action: "Start",
    busy: "Starting…",
    submit: () =>
      rpc.insist("job.start", { sessionId: session.sessionId, ...requestsFor(fields.options).job }),
    then: () => fields.forget(),
  });
}

/** An agent lists models and modes only once it runs, so the choices come from its latest session. */
function settingFields(fields) {
  const known =
    latestFirst().find(({ provider }) => provider === fields.options.provider)?.configOptions ?? [];
  return ["Model", "Mode"].map((label) => {
    const name = label.toLowerCase();
    const option =
      known.find(({ id }) => id === name) ?? known.find(({ category }) => category === name) ?? {};
    const { control, beside } = optionControl(option);
    return [field(label, fields.text(name, control)), beside];
  });
}

/** Makes the session, and starts its job if it has one. A job that is refused leaves no session. */
async function launch(options, signal) {
  const { session, job } = requestsFor(options);
  if (job) session.deferIfCrowded = true;
  // A sandbox's worktree is named after the title.
  if (job && !session.worktree) session.titleFrom = options.task;
  const created = await rpc.insist("session.create", session, signal);
  try {
    if (job && !signal.aborted) await rpc.insist("job.start", { sessionId: created.sessionId, ...job });
  } catch (error) {
    await discard(created);
    throw error;
  }
  return created;
}

export async function createSession() {
  const provider = await providerField(inBrowser.get("provider")).catch(complain);
  if (!provider || document.querySelector("dialog")) return;
  const recent = latestFirst().map(({ worktree, cwd }) => worktree?.repository ?? cwd);
  const folders = [...new Set([inTab.get("folder"), ...recent])].filter(Boolean).slice(0, 30);
  const suggestions = h(
    "datalist",
    { id: newId() },
    folders.map((value) => h("option", { value })),
  );
  const fields = new Fields("start");
  const usual = { ...JOB_DEFAULTS, cwd: folders[0], provider: provider.select.value };
  let [configured, shownProvider] = [{}, null];

  const applyDefaults = () => {
    const { sandbox } = { ...configured, ...fields.entered };
    fields.setDefaults({ ...usual, approve: sandbox ? "all" : "ask", ...configured });
  };
  applyDefaults();

  const profile = fields.text("profile", selectOf({ "": "None" }));
  const profileField = field("Profile", profile, "From [[defaults]] in config.toml");
  const place = () => ({ cwd: fields.options.cwd ?? "/", profile: fields.options.profile ?? undefined });
  async function loadDefaults() {
    const asked = place();
    const { options, profiles } = await rpc.insist("defaults.get", asked);
    if (JSON.stringify(asked) !== JSON.stringify(place())) return;
    const listed = [...profile.options].map(({ value }) => value);
    for (const name of profiles) if (!listed.includes(name)) profile.append(new Option(name, name));
    configured = options;
    applyDefaults();
  }

  const [settings, asks] = [pair(), h("p.hint", {}, ASKS)];
  const base = fields.text("base", h("input", { ...EXACT, placeholder: "HEAD" }));
  const hosts = field("Allowed hosts", fields.words("allow_host", "Only the provider's"));
  const forJob = h("div.fields", {}, jobFields(fields, provider.providers), asks);
  fields.text("provider", provider.select);

  function refresh({ detail: edited }) {
    const { options } = fields;
    if (edited === "provider") return fields.forget("model", "mode");
    if (edited === "sandbox") return applyDefaults();
    // A fault in the config is shown when the form is submitted.
    if (edited === "cwd" || edited === "profile") loadDefaults().catch(() => {});
    if (shownProvider !== options.provider) fill(settings, settingFields(fields));
    shownProvider = options.provider;
    provider.describe();
    profileField.hidden = profile.options.length < 2;
    [base.disabled, hosts.hidden] = [!options.worktree, !options.sandbox];
    [forJob.hidden, asks.hidden] = [!options.task, options.approve !== "ask"];
  }
  fields.addEventListener("change", refresh);
  refresh({ detail: "cwd" });

  const folder = h("input", { ...EXACT, required: true, list: suggestions.id, placeholder: "~/src/project" });
  const task = h("textarea", { rows: 3, placeholder: "With none, the session waits for your prompt." });
  formDialog({
    title: "New session",
    body: [
      field("Task", fields.text("task", task)),
      pair(
        field("Folder", fields.text("cwd", folder), "On the daemon's machine. Begin with / or ~."),
        profileField,
      ),
      suggestions,
      provider.element,
      settings,
      pair(
        field("Title", fields.text("title", h("input", { maxlength: 1024, placeholder: "Optional" }))),
        field("Approvals", fields.text("approve", selectOf(APPROVALS))),
      ),
      pair(field("Worktree", fields.text("worktree")), field("Branch from", base)),
      h("p.hint.tucked", {}, "Name a worktree to give the agent a git branch and files of its own."),
      h(
        "div",
        {},
        fields.flag("sandbox", "Run it in a sandbox"),
        fields.flag("delegate", "Let the agent start other agents"),
      ),
      hosts,
      forJob,
    ],
    action: "Start",
    busy: "Starting…",
    async submit(signal) {
      await loadDefaults();
      inBrowser.set("provider", fields.options.provider);
      return launch(fields.options, signal);
    },
    then: (session) => (fields.forget(), openSession(session)),
    tooLate: discard,
  });
}
