// The overview's lists of work that has ended: why, what the agent said last, and what to do next.

import { archive, canRetry, retry } from "./actions.js";
import { showChanges } from "./changes.js";
import { section, stateBadge } from "./controls.js";
import { h, keyedList, single, withCode } from "./dom.js";
import { allowButton } from "./hosts.js";
import { land, takeBack } from "./landing.js";
import { markdown } from "./markdown.js";
import { jobFigures } from "./report.js";
import { linkTo, sessions } from "./sessions.js";
import { needsReview, statusOf } from "./status.js";
import { count, moment, reveal, titleOf } from "./words.js";

const ROWS = 8;
const HOSTS = 5;

/** A row for a session that waits to be dealt with. `job` is what the report has of its last job, if anything. */
export function pending(session, job) {
  const { sessionId, lastError, lastEnding, lastActive, unlanded } = session;
  const canLand = !lastError || (unlanded && (needsReview(session) || lastError.reason === "not_landed"));
  return {
    key: sessionId,
    sessionId,
    title: titleOf(session),
    status: statusOf(session),
    time: lastActive,
    words: lastError?.message ?? `${lastEnding?.message ?? ""} It has ${unlanded}.`,
    job,
    actions: [
      unlanded && ["button", "Review", showChanges],
      canRetry(session) && ["button", "Retry", retry],
      canLand ? [lastError ? "button" : "button.primary", "Land…", land] : ["button", "Archive…", archive],
    ],
  };
}

/** A row for a job that has landed, or is done with nothing to land. */
export function settled(job) {
  const session = sessions.get(job.sessionId);
  const isLatest = job.commit && session?.job?.jobId === job.jobId && !session.working;
  return {
    key: job.jobId,
    sessionId: job.sessionId,
    title: session ? titleOf(session) : reveal(job.title),
    status: ["done", job.commit ? "Landed" : "Done"],
    time: job.ended ?? job.started,
    words: job.commit ? `On ${job.branch}, as \`${job.commit.slice(0, 12)}\`.` : job.message,
    job,
    actions: isLatest
      ? [
          ["button", "Review", showChanges],
          ["button", "Take back…", takeBack],
        ]
      : [],
  };
}

function drawRow(row) {
  const { sessionId, title, status, time, words, job, actions } = row;
  const button = ([selector, label, act]) =>
    h(selector, { onclick: single(() => act(sessions.get(sessionId))) }, label);
  const refused = job?.refusedHosts.slice(0, HOSTS) ?? [];
  return h(
    "li",
    {},
    h(
      "div.outcome-head",
      {},
      h("a", { href: linkTo(row) }, title),
      stateBadge(...status),
      h("time", {}, moment(time)),
    ),
    // A blocked job's message is a line of the agent's last words.
    !job?.lastWords.includes(words) && h("p", {}, withCode(reveal(words.slice(0, 600)))),
    job?.lastWords &&
      h("blockquote", { title: "The agent's last words", tabindex: 0 }, markdown(reveal(job.lastWords))),
    job && jobFigures(job) && h("p.hint", {}, jobFigures(job)),
    refused.map((host) =>
      h("p.refused-host", {}, `The sandbox refused ${reveal(host)}.`, allowButton(sessionId, host)),
    ),
    h("div.buttons", {}, actions.filter(Boolean).map(button)),
  );
}

/** Lists rows, the latest first. */
export function outcomeList(title) {
  let [most, latest] = [ROWS, []];
  const list = h("ul.outcomes");
  const more = h("button.more", { onclick: () => ((most *= 4), show(latest)) });
  const element = section(title, list, more);
  const showRows = keyedList(list, { key: (row) => row.key, version: JSON.stringify, draw: drawRow });
  const show = (rows) => {
    latest = rows.sort((a, b) => b.time - a.time);
    showRows(latest.slice(0, most));
    [element.hidden, more.hidden] = [!latest.length, latest.length <= most];
    more.textContent = `Show more: ${count(latest.length - most, "session")} hidden`;
  };
  return { element, show };
}
