// What a session's state, job and last turn add up to for a person: a badge, and a group in the list.

import { pick } from "./dom.js";
import { stateName } from "./words.js";

export const GROUPS = [
  "Needs you",
  "Working",
  "Failed",
  "Ready to land",
  "Not yet examined",
  "Idle",
  "Archived",
];
const [NEEDS_YOU, WORKING, FAILED, READY, UNEXAMINED, IDLE, ARCHIVED] = GROUPS.keys();
export { FAILED, READY };

const JOB_STATES = {
  pending: "Waits to start",
  checking: "Checking",
  landing: "Landing",
  waiting: "At a limit",
};
const FAILURES = {
  agent_exited: "Crashed",
  interrupted: "Interrupted",
  usage_limit: "Hit a limit",
  reserve: "Reached its reserve",
  no_credit: "No credit",
  auth_required: "Signed out",
  not_landed: "Did not land",
};

export const needsPerson = (session) => session.state === "waiting" || session.state === "stuck";

export const openJob = ({ job }) => (job && job.state !== "ended" ? job : null);

const isAtRest = ({ state }) => state === "idle" || state === "suspended";

export const needsReview = (session) =>
  session.lastOutcome === "needs_review" && !session.working && isAtRest(session);

export const needsYou = (session) => needsPerson(session) || needsReview(session);

export function groupOf(session) {
  if (needsYou(session)) return NEEDS_YOU;
  if (session.state === "archived") return ARCHIVED;
  if (session.working || session.state === "starting") return WORKING;
  if (session.lastError) return FAILED;
  if (session.unlanded) return READY;
  return session.worktree && session.examined !== session.lastActive ? UNEXAMINED : IDLE;
}

export const isBusy = (session) => needsPerson(session) || groupOf(session) === WORKING;

/** The state whose colour a session's badge has, and the badge's words. */
export function statusOf(session) {
  const { state, job, lastOutcome, lastError } = session;
  switch (isAtRest(session) && groupOf(session)) {
    case NEEDS_YOU:
      return ["waiting", "Needs review"];
    case WORKING:
      return ["running", pick(JOB_STATES, job?.state) ?? "Working"];
    case FAILED:
      return [
        "failed",
        lastOutcome === "exhausted" ? "Out of budget" : (pick(FAILURES, lastError.reason) ?? "Failed"),
      ];
    case READY:
      return ["done", lastOutcome === "cancelled" ? "Stopped" : "Ready to land"];
    case IDLE:
      if (lastOutcome === "done") return ["done", job?.reason === "landed" ? "Landed" : "Job done"];
      if (lastOutcome === "landed") return ["done", "Landed"];
  }
  return [state, stateName(state)];
}
