// What a session's state, job and last turn add up to for a person: a badge, and a group in the list.

import { pick } from "./dom.js";
import { stateName } from "./words.js";

const JOB_STATES = { checking: "Checking", landing: "Landing", waiting: "At a limit" };

export const openJob = ({ job }) => (job && job.state !== "ended" ? job : null);

/** The state whose colour a session's badge has, and the badge's words. */
export function statusOf(session) {
  const job = !session.turn && session.state !== "stuck" && openJob(session);
  if (job) return ["running", pick(JOB_STATES, job.state) ?? "Working"];
  return [session.state, stateName(session.state)];
}
