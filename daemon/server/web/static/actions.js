// What can be done to a session as a whole.

import { longText } from "./content.js";
import { complain, dialog, formDialog } from "./controls.js";
import { forkSession } from "./create.js";
import { unifiedDiff } from "./diff.js";
import { fill, h, single } from "./dom.js";
import { icon } from "./icons.js";
import { rpc } from "./rpc.js";
import { memory, reveal, titleOf, usage } from "./words.js";

/** Stop, which becomes Force stop while cancelling. It names its turn, so it cannot stop a later turn. */
export function stopButton() {
  let request;
  const element = h("button.stop", {
    type: "button",
    hidden: true,
    onclick: single(() => rpc.call("turn.cancel", request).catch(complain)),
  });
  const show = ({ sessionId, turn, state }) => {
    const force = state === "cancelling";
    if (force !== request?.force) fill(element, icon("stop"), force ? "Force stop" : "Stop");
    request = { sessionId, turnId: turn?.turnId, force };
    element.hidden = !turn;
  };
  return { element, show };
}

async function showChanges({ sessionId }) {
  const { diff, truncated } = await rpc.call("session.diff", { sessionId });
  const body = diff ? unifiedDiff(diff) : h("p", {}, "Nothing has changed.");
  dialog(
    "Changes",
    h(
      "div.sheet",
      { tabindex: 0 },
      body,
      truncated && h("p.hint", {}, "There is more than can be shown here."),
    ),
    ".wide",
  );
}

async function showDetails(session) {
  const { text } = await rpc.call("session.stderr", { sessionId: session.sessionId });
  const facts = {
    Session: session.sessionId,
    Provider: session.provider,
    Folder: session.cwd,
    Branch: session.worktree?.branch,
    Approvals: session.approve,
    "Forked from": session.forkedFrom,
    Process:
      session.process?.pid && [`pid ${session.process.pid}`, memory(session)].filter(Boolean).join(" · "),
    Usage: usage(session) || "Unknown",
    "In its own terminal": session.resumeCommand,
  };
  const rows = Object.entries(facts).map(
    ([name, value]) => value && [h("dt", {}, name), h("dd", {}, reveal(value))],
  );
  dialog(
    "Details",
    h(
      "div.sheet",
      { tabindex: 0 },
      h("dl.facts", {}, rows),
      text && [h("h3", {}, "The agent's stderr"), longText(text)],
    ),
  );
}

function archive(session) {
  formDialog({
    title: "Archive this session?",
    body: h(
      "p",
      {},
      `Any work in “${titleOf(session)}” is stopped by force. You can still read it and fork it, but not prompt it again.`,
    ),
    action: "Archive",
    submit: () => rpc.call("session.archive", { sessionId: session.sessionId }),
  });
}

function erase(session) {
  const force = h("input", { type: "checkbox" });
  formDialog({
    title: "Delete this session?",
    body: [
      h(
        "p",
        {},
        `Any work in “${titleOf(session)}” is stopped by force, and its history is erased. This cannot be undone.`,
      ),
      session.worktree &&
        h("label.check", {}, force, "Also if its worktree has uncommitted or unmerged work"),
    ],
    action: "Delete",
    danger: true,
    submit: () =>
      rpc.call("session.delete", { sessionId: session.sessionId, force: force.checked || undefined }),
    then: () => (location.hash = ""),
  });
}

export function menuItems(session) {
  const call = (method, params) => () =>
    rpc.call(method, { sessionId: session.sessionId, ...params }).catch(complain);
  return [
    ["diff", "Changes", () => showChanges(session).catch(complain)],
    ["info", "Details", () => showDetails(session).catch(complain)],
    ["branch", "Fork…", () => forkSession(session)],
    session.process && !session.turn && ["pause", "Suspend", call("session.suspend")],
    session.turn && [
      "stop",
      "Kill the agent now",
      call("turn.cancel", { turnId: session.turn.turnId, force: true }),
    ],
    session.state !== "archived" && ["archive", "Archive…", () => archive(session)],
    ["trash", "Delete…", () => erase(session)],
  ];
}
