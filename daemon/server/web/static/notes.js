// The one-line entries, which say in plain words what Turnkeeper did and why.

import { showChanges } from "./changes.js";
import { namesOf, withName } from "./children.js";
import { now } from "./clock.js";
import { longText, promptBlocks } from "./content.js";
import { fold, h, objects, pick, text, withCode } from "./dom.js";
import { answerWords } from "./forms.js";
import { allowButton } from "./hosts.js";
import { icon } from "./icons.js";
import { sessions } from "./sessions.js";
import { callTitle, whatWouldRun } from "./tools.js";
import { addedText } from "./transcript.js";
import { duration, moment, reveal, revealAll, turnOf } from "./words.js";

/** Whether a text is a sentence or two, and not a program's output, whose backticks mean something else. */
const isMessage = (words) => words.length < 1000 && !/[\0-\x1f]/.test(words);

/** `tone` is "plain", "good", "warning" or "error". `more` builds what unfolds from it. `action` is a button. */
export function note(entry, tone, mark, words, { detail, more, action } = {}) {
  const line = [
    icon(mark),
    h("span.words", {}, typeof words === "string" ? withCode(words) : words, more ? icon("chevron") : action),
    h("time", {}, moment(entry.time)),
  ];
  return h(
    `div.note.${tone}`,
    {},
    more ? fold("", line, more) : h("div.line", {}, line),
    detail && (isMessage(detail) ? h("p.detail", {}, withCode(detail)) : longText(detail, "p.detail")),
  );
}

function cancelling(entry, { current }) {
  if (!current) return note(entry, "plain", "stop", "The agent was asked to stop.");
  const clock = h("span", { role: "timer" });
  const tick = () => {
    const left = Math.ceil(Math.min(entry.deadline - now(), entry.deadline - entry.time));
    clock.textContent =
      left > 0 ? `If it has not stopped in ${left} s, it will be killed.` : "Its time is up.";
    if (left > 0) setTimeout(() => clock.isConnected && tick(), 200);
  };
  tick();
  return note(entry, "warning", "spinner", ["Asking the agent to stop. ", clock]);
}

/** The stylesheet hides this in a session that has no worktree, and so no record of each turn. */
const changesButton = (sessionId, turnId) =>
  h(
    "button.quiet.turn-changes",
    { onclick: () => showChanges(sessions.get(sessionId), turnId) },
    "See its changes",
  );

function ended(entry, { sessionId, transcript }) {
  const { outcome, forced, delivered, error, stopReason, message } = entry;
  const action = delivered && changesButton(sessionId, entry.turnId);
  const cause = { action, detail: error?.message, more: error?.stderr && (() => longText(error.stderr)) };
  const began = transcript.find("prompt", entry.turnId)?.time;
  switch (outcome) {
    case "completed":
      if (message || (stopReason ?? "end_turn") !== "end_turn")
        return note(entry, "warning", "alert", message ?? `It stopped early: ${stopReason}.`, { action });
      return note(
        entry,
        "plain",
        "check",
        began ? `Finished in ${duration(entry.time - began)}` : "Finished",
        { action },
      );
    case "cancelled":
      if (forced)
        return note(entry, "warning", "shield", "Stopped by force.", {
          action,
          detail:
            cause.detail ??
            "The agent is killed, with all that it started. Your next prompt resumes the conversation.",
        });
      return note(
        entry,
        "plain",
        "stop",
        delivered ? "Stopped." : "A prompt was withdrawn before it reached the agent.",
        delivered || !entry.sent ? cause : { ...cause, more: () => promptBlocks(entry.sent.prompt) },
      );
    case "interrupted":
      return note(entry, "warning", "alert", "The daemon stopped during this turn.", {
        action,
        detail: "The prompt was not sent again. Your next one resumes the conversation.",
      });
    default:
      return note(entry, "error", "alert", "The turn failed.", cause);
  }
}

const EXITS = {
  idle: "The agent was suspended, as it was idle. Your next prompt wakes it.",
  suspended: "The agent was suspended. Your next prompt wakes it.",
  evicted: "The agent was suspended, to make room for another. Your next prompt wakes it.",
  interrupted: "The agent's process was lost when the daemon stopped.",
  archived: "The session was archived.",
  cancelled: "The stopped agent's processes are all gone.",
  shutdown: "The agent was ended, as the daemon shut down.",
};

function exited(entry) {
  const { reason, status } = entry;
  const how = status == null ? "" : status < 0 ? ` by signal ${-status}` : ` with status ${status}`;
  const words = pick(EXITS, reason) ?? `The agent's process ended${how}.`;
  const killed = entry.killed?.map(({ name, pid }) => `${name} (pid ${pid})`).join(", ");
  return note(entry, "plain", "pause", killed ? `${words} Killed with it: ${killed}.` : words);
}

const started = (entry) =>
  entry.context === "resumed"
    ? note(entry, "good", "resume", "Resumed in a new process, with the conversation intact.")
    : note(entry, "plain", "resume", "Started a new process.");

function notice(entry) {
  if (entry.childId) return note(entry, "plain", "branch", withName(reveal(entry.title), entry.childId));
  const tone = ["warning", "error"].includes(entry.severity) ? entry.severity : "plain";
  // An agent could word a notice like one of Turnkeeper's, so the agent's notices are labelled.
  const words = [
    !entry.code && h("span.source", {}, "The agent says: "),
    withCode(entry.title.slice(0, 2000)),
  ];
  const detail = entry.description ?? "";
  const long = detail.length > 400 || detail.split("\n").length > 3;
  return note(
    entry,
    tone,
    tone === "plain" ? "info" : "alert",
    words,
    long ? { more: () => longText(detail) } : { detail },
  );
}

const DECIDERS = {
  client: "",
  timeout: "as nobody answered in time",
  delegate: "as this session may start other agents",
  check: "as it is the job's own check",
};

function decider({ by, rule, level }) {
  if (rule) return `by the rule “${rule}”`;
  if (level) return `by this session's “${level}” setting`;
  return pick(DECIDERS, by) ?? `by ${by}`;
}

const LAPSES = {
  cancel: "the turn was stopped",
  agent: "the agent withdrew it",
  daemon: "its turn or its agent ended",
  timeout: "nobody answered in time",
};
const lapsed = (what, by) => `The ${what} lapsed: ${pick(LAPSES, by) ?? by}.`;

function approval(entry) {
  const more = entry.options && (() => [h("p", {}, callTitle(entry)), whatWouldRun(entry)]);
  if (!entry.by) return note(entry, "warning", "key", "Waiting for your approval.");
  if (entry.optionId === null) return note(entry, "plain", "key", lapsed("approval", entry.by), { more });
  const option = objects(entry.options).find(({ optionId }) => optionId === entry.optionId);
  const kind = text(option?.kind).split("_")[0];
  const verdict = [pick({ allow: "Approved", reject: "Refused" }, kind) ?? "Answered", decider(entry)]
    .join(" ")
    .trim();
  return note(
    entry,
    kind === "allow" ? "good" : "plain",
    "key",
    `${verdict}: ${reveal(option?.name ?? entry.optionId)}`,
    { more, detail: entry.message },
  );
}

function question(entry) {
  if (!entry.action) return note(entry, "warning", "question", "Waiting for your answer.");
  const answers = answerWords(entry.content, entry.requestedSchema);
  const accepted = entry.action === "accept";
  const words = accepted
    ? `Answered: ${answers.join("; ") || "yes"}`
    : entry.by === "client"
      ? "The question was declined."
      : lapsed("question", entry.by);
  return note(entry, accepted ? "good" : "plain", "question", words, { detail: entry.message });
}

function compaction(entry) {
  const summary =
    objects(entry.summary)
      .map((block) => text(block.text))
      .join("") || addedText(entry);
  const words = {
    completed: "The agent summarised the conversation, to make room.",
    failed: "The agent could not summarise the conversation.",
  };
  const more = summary && (() => longText(summary));
  return note(
    entry,
    entry.error ? "warning" : "plain",
    "archive",
    pick(words, entry.status) ?? "The agent is summarising the conversation.",
    { detail: entry.error, more },
  );
}

const subagent = (entry) =>
  note(entry, "plain", "branch", "Subagents worked on this turn.", {
    more: () => longText(addedText(entry)),
  });

function jobStarted(entry) {
  const goal = entry.until
    ? [", until ", h("code", {}, revealAll(entry.until.slice(0, 300))), " passes"]
    : "";
  if (entry.after?.length)
    return note(entry, "plain", "repeat", [
      "A job waits for ",
      namesOf(entry.after),
      ", and then works",
      goal,
      ".",
    ]);
  return note(entry, "plain", "repeat", [`A job began: turn ${turnOf(1, entry)}`, goal, "."]);
}

const CONTINUATIONS = {
  check: "the failed check",
  check_changed: "a change to the check's files",
  landing: "a failed landing",
  crash: "a crash",
  repeating: "going round in a circle",
  usage_limit: "the usage limit",
};

function jobContinued(entry) {
  const cause = pick(CONTINUATIONS, entry.reason) ?? entry.reason;
  return note(entry, "plain", "repeat", `The job goes on after ${cause}: turn ${turnOf(entry.turn, entry)}.`);
}

function jobChecked(entry) {
  const { status, output, restored } = entry;
  const check = restored ? "With its own files as they were, the check" : "The check";
  const more = output && (() => longText(output));
  if (status === 0) return note(entry, "good", "done", `${check} passed.`, { more });
  const how =
    status == null
      ? "did not finish"
      : status < 0
        ? `was ended by signal ${-status}`
        : `failed with status ${status}`;
  return note(entry, "warning", "alert", `${check} ${how}.`, { more });
}

const jobPaused = (entry) =>
  note(entry, "warning", "clock", `The job waits for a usage limit, until ${moment(entry.until)}.`);

const JOB_ENDINGS = {
  done: ["good", "done", "The job is done."],
  needs_review: ["warning", "alert", "The job needs your review."],
  exhausted: ["warning", "alert", "The job ran out of budget."],
  cancelled: ["plain", "stop", "The job was cancelled."],
};

function jobEnded(entry) {
  const ending = pick(JOB_ENDINGS, entry.outcome) ?? ["error", "alert", "The job failed."];
  return note(entry, ...ending, { detail: entry.message });
}

const refusedHost = (entry, { sessionId }) =>
  note(entry, "warning", "alert", `The sandbox refused ${reveal(entry.host)}.`, {
    action: allowButton(sessionId, entry.host),
  });

const LANDINGS = {
  landed: ["good", "done"],
  taken_back: ["plain", "undo"],
  unchanged: ["plain", "info"],
  cancelled: ["plain", "stop"],
};

function landing(entry) {
  if (!entry.outcome)
    return note(entry, "plain", "spinner", `A landing on ${reveal(entry.branch)} is under way…`);
  return note(entry, ...(pick(LANDINGS, entry.outcome) ?? ["warning", "alert"]), reveal(entry.message));
}

export const NOTES = {
  "job.started": jobStarted,
  "job.continued": jobContinued,
  "job.checked": jobChecked,
  "job.paused": jobPaused,
  "job.ended": jobEnded,
  "turn.cancelling": cancelling,
  "turn.ended": ended,
  "process.started": started,
  "process.exited": exited,
  "sandbox.refused": refusedHost,
  landing,
  notice,
  approval,
  question,
  compaction,
  subagent,
};
