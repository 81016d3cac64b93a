// What can be done to a session as a whole.

import { showChanges } from "./changes.js";
import { longText } from "./content.js";
import { complain, dialog, field, formDialog, selectOf } from "./controls.js";
import { forkSession } from "./create.js";
import { fill, h, single, withCode } from "./dom.js";
import { descendants, familyOf } from "./family.js";
import { icon } from "./icons.js";
import { land, takeBack } from "./landing.js";
import { rpc } from "./rpc.js";
import { linkTo, sessions } from "./sessions.js";
import { startJob } from "./start.js";
import { openJob } from "./status.js";
import { APPROVALS, memory, reveal, titleOf, usage } from "./words.js";

/**
 * Stop, which becomes Force stop while cancelling. It names its turn, so it cannot stop a later turn.
 * Between a job's turns it ends the job, and in an idle parent it stops the children.
 */
export function stopButton() {
  let request, wasForce;
  const element = h("button.stop", {
    type: "button",
    hidden: true,
    onclick: single(() => rpc.call(...request).catch(complain)),
  });
  const show = (session, hasBusyChild) => {
    const { sessionId, turn, state } = session;
    const [force, job] = [state === "cancelling", openJob(session)];
    if (force !== wasForce) fill(element, icon("stop"), (wasForce = force) ? "Force stop" : "Stop");
    if (turn) request = ["turn.cancel", { sessionId, turnId: turn.turnId, force }];
    else if (job) request = ["job.cancel", { sessionId, jobId: job.jobId }];
    else request = hasBusyChild && ["turn.cancel", { sessionId, all: true }];
    element.hidden = !request;
  };
  return { element, show };
}

const reachOf = ({ hosts, ports }) =>
  `May reach ${["its provider", ...hosts, ...ports.map((port) => `port ${port}`)].join(", ")}`;

async function showDetails(session) {
  const { text } = await rpc.call("session.stderr", { sessionId: session.sessionId });
  const facts = {
    Session: session.sessionId,
    Provider: session.provider,
    Folder: session.cwd,
    Branch: session.worktree?.branch,
    Sandbox: session.sandbox && reachOf(session.sandbox),
    Approvals: APPROVALS[session.approve],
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

function rename(session) {
  const title = h("input", { maxlength: 1024, value: session.title });
  formDialog({
    title: "Rename this session",
    body: field("Title", title, "With no title, the agent's own shows."),
    action: "Rename",
    submit: () => rpc.call("session.rename", { sessionId: session.sessionId, title: title.value.trim() }),
  });
  title.select();
}

function setApprovals(session) {
  const level = selectOf(APPROVALS);
  level.value = session.approve;
  formDialog({
    title: "Approvals in this session",
    body: field("When no rule decides", level),
    action: "Set",
    submit: () => rpc.call("session.configure", { sessionId: session.sessionId, approve: level.value }),
  });
}

/** A warning that appears once git has said that the session's worktree has work of its own. */
function unlandedWarning({ sessionId, worktree }, fate) {
  if (!worktree) return null;
  const element = h("p.caution", { role: "status" }, "Looking for work that has not landed…");
  rpc.insist("session.unlanded", { sessionIds: [sessionId] }).then(
    ({ worktrees: [found] }) =>
      found?.work ? fill(element, withCode(`It has ${reveal(found.work)}. ${fate}`)) : element.remove(),
    (error) => fill(element, withCode(error.message)),
  );
  return element;
}

function childrenWarning({ sessionId }, fate) {
  const names = descendants(familyOf(sessions.all(), sessionId)).map((child) => `“${titleOf(child)}”`);
  const rest = names.length > 5 ? `, and ${names.length - 5} more` : "";
  return names.length > 0 && h("p", {}, `${fate}: ${names.slice(0, 5).join(", ")}${rest}.`);
}

export function archive(session) {
  formDialog({
    title: "Archive this session?",
    body: [
      h(
        "p",
        {},
        `Any work in “${titleOf(session)}” is stopped by force. It can only be read or forked, until you unarchive it.`,
      ),
      unlandedWarning(session, "The worktree keeps that, but the overview will no longer remind you of it."),
      childrenWarning(session, "Its children are stopped too, and stay in the list"),
    ],
    action: "Archive",
    submit: () => rpc.call("session.archive", { sessionId: session.sessionId }),
  });
}

export const unarchive = (sessionId) => rpc.call("session.unarchive", { sessionId }).catch(complain);

function whatGoesWith({ path, branch, existingBranch }) {
  const [folder, name] = [path, branch].map((words) => h("code", {}, reveal(words)));
  return h(
    "p",
    {},
    ["Unless another session works there, its worktree ", folder, " is deleted too. "],
    existingBranch ? ["The branch ", name, " stays."] : ["So is the branch ", name, "."],
    " Ignored files that were made or edited there, such as .env, go to the trash.",
  );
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
      childrenWarning(session, "Its children are stopped, and are not deleted"),
      unlandedWarning(session, "Deleting that takes force."),
      session.worktree && [
        whatGoesWith(session.worktree),
        h("label.check", {}, force, "Delete by force, even if work has not landed"),
      ],
    ],
    action: "Delete",
    danger: true,
    submit: () =>
      rpc.call("session.delete", { sessionId: session.sessionId, force: force.checked || undefined }),
    then: () => location.hash.startsWith(linkTo(session)) && (location.hash = ""),
  });
}

export const canRetry = ({ job, state, lastOutcome }) =>
  job?.state === "ended" && job.outcome !== "done" && lastOutcome !== "landed" && state !== "archived";

export async function retry({ sessionId }) {
  try {
    for (const job of (await rpc.call("job.retry", { sessionId })).skipped) {
      complain({ message: `The job of ${job.sessionId} was not started again. ${job.message}` });
    }
  } catch (error) {
    complain(error);
  }
}

/** Setting the address to what it is already would do nothing. */
function goTo(hash) {
  if (location.hash === hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = hash;
}

export function menuItems(session) {
  const call = (method, params) => () =>
    rpc.call(method, { sessionId: session.sessionId, ...params }).catch(complain);
  return [
    session.state !== "archived" && !openJob(session) && ["repeat", "Start a job…", () => startJob(session)],
    canRetry(session) && ["resume", "Retry the job", () => retry(session)],
    ["diff", "Changes", () => showChanges(session)],
    session.worktree && ["down", "Land…", () => land(session)],
    session.worktree && ["undo", "Take the landing back…", () => takeBack(session)],
    ["up", "Go to the first prompt", () => goTo(`${linkTo(session)}&seq=1`)],
    ["info", "Details", () => showDetails(session).catch(complain)],
    ["edit", "Rename…", () => rename(session)],
    session.state !== "archived" && ["key", "Approvals…", () => setApprovals(session)],
    ["branch", "Fork…", () => forkSession(session)],
    session.process && !session.turn && ["pause", "Suspend", call("session.suspend")],
    session.turn && [
      "stop",
      "Kill the agent now",
      call("turn.cancel", { turnId: session.turn.turnId, force: true }),
    ],
    session.state === "archived"
      ? ["resume", "Unarchive", () => unarchive(session.sessionId)]
      : ["archive", "Archive…", () => archive(session)],
    ["trash", "Delete…", () => erase(session)],
  ];
}
