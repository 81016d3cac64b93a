// What the forms that make a session share, and the form that forks one.

import { complain, field, formDialog, given } from "./controls.js";
import { fill, h, withCode } from "./dom.js";
import { newKey, rpc } from "./rpc.js";
import { linkTo } from "./sessions.js";
import { titleOf } from "./words.js";

export const openSession = (session) => (location.hash = linkTo(session));

/** Deletes a session that was ready just before its dialog was cancelled. */
export const discard = ({ sessionId }) =>
  rpc.insist("session.delete", { sessionId, force: true }).catch(complain);

export async function providerField(preferred) {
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
    const { available, description, reason } = providers.find(({ name }) => name === select.value) ?? {};
    fill(element.lastChild, withCode(available ? description : reason));
  };
  select.addEventListener("change", describe);
  describe();
  return { element, select, describe, providers };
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
    then: openSession,
    tooLate: discard,
  });
}
