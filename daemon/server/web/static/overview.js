// The first page: what needs you and why, what has landed, what it all cost, and every running agent.

import { stopButton } from "./actions.js";
import { askList } from "./asks.js";
import { problem, section, stateBadge } from "./controls.js";
import { batched, fill, h, keyedList } from "./dom.js";
import { icon } from "./icons.js";
import { outcomeList, pending, settled } from "./outcomes.js";
import { spendingTiles, watchReport } from "./report.js";
import { linkTo, sessions } from "./sessions.js";
import { createSession } from "./start.js";
import { FAILED, groupOf, needsPerson, needsReview, openJob, READY, statusOf } from "./status.js";
import { count, folderOf, memory, titleOf, usage } from "./words.js";

const COLUMNS = ["Session", "State", "Provider", "Folder", "Memory", "Usage"];

function drawAgent(session, old) {
  const row =
    old ??
    h(
      "tr",
      {},
      h("td", {}, h("a", { href: linkTo(session) })),
      COLUMNS.map(() => h("td")),
    );
  const [name, state, ...rest] = row.cells;
  const stop = (row.stop ??= stopButton());
  fill(name.firstChild, titleOf(session));
  fill(state, stateBadge(...statusOf(session)));
  const folder = h("span", { title: session.cwd }, folderOf(session));
  [session.provider, folder, memory(session) || "–", usage(session) || "Unknown"].forEach((cell, n) =>
    fill(rest[n], cell),
  );
  if (!old) rest.at(-1).append(stop.element);
  stop.show(session);
  return row;
}

function agentTable() {
  const body = h("tbody");
  const head = h(
    "tr",
    {},
    COLUMNS.map((name) => h("th", {}, name)),
    h("th", {}, h("span.unseen", {}, "Actions")),
  );
  const element = section("Running agents", h("table.agents", {}, h("thead", {}, head), body));
  const showRows = keyedList(body, {
    key: (session) => session.sessionId,
    version: (s) => [titleOf(s), statusOf(s), s.turn?.turnId, s.job?.jobId, memory(s), usage(s)].join(),
    draw: drawAgent,
  });
  return { element, show: (list) => ((element.hidden = !list.length), showRows(list)) };
}

function headline({ needy: asking, review, failed, ready, landed, done, awake }) {
  const needy = [...asking, ...review];
  const news = [
    needy.length && `${count(needy.length, "session")} ${needy.length === 1 ? "needs" : "need"} you`,
    failed.length && `${needy.length ? failed.length : count(failed.length, "session")} failed`,
    ready.length && `${ready.length} ready to land`,
    landed.length && `${landed.length} landed`,
  ].filter(Boolean);
  const running = awake.length
    ? `${count(awake.length, "agent")} running. Closing this page stops nothing.`
    : "No agent is running.";
  if (news.length || awake.length || done.length) return [news.join(", ") || "Nothing needs you", running];
  if (sessions.all().some(({ state }) => state !== "archived"))
    return ["No agent is running", "Pick a session to carry on where it left off, or start another."];
  if (sessions.hasArchived)
    return ["Every session is archived", "Tick Archived to see them, or start another."];
  return [
    "Start your first agent",
    "Choose a provider and a folder. Turnkeeper keeps the agent running, and tells you when it needs you.",
  ];
}

export function overview(signal) {
  const heading = h("h1", { tabindex: -1 });
  const summary = h("p");
  const parts = {
    needy: askList({ fallback: heading }),
    review: outcomeList("Needs review"),
    failed: outcomeList("Failed"),
    ready: outcomeList("Ready to land"),
    landed: outcomeList("Landed"),
    done: outcomeList("Done"),
    awake: agentTable(),
  };
  const { needy, ...rest } = parts;
  const [tiles, fault] = [spendingTiles(), h("div", { hidden: true })];
  let jobs = [];
  const start = h("button.primary", { onclick: createSession }, icon("plus"), "Start a session");
  const element = h(
    "div.overview",
    { hidden: true },
    h(
      "div.column",
      {},
      heading,
      summary,
      // The report comes later, and must not move a request's buttons.
      needy.element,
      fault,
      tiles.element,
      Object.values(rest).map((part) => part.element),
      start,
    ),
  );

  const paint = batched(() => {
    const all = sessions.all();
    const byId = new Map(jobs.map((job) => [job.jobId, job]));
    // After a later turn, a job's last words are no longer the agent's last.
    const row = (session) =>
      pending(session, session.lastEnding?.subject === "turn" ? null : byId.get(session.job?.jobId));
    const lists = {
      needy: all.filter(needsPerson),
      review: all.filter(needsReview).map(row),
      failed: all.filter((session) => groupOf(session) === FAILED).map(row),
      ready: all.filter((session) => groupOf(session) === READY).map(row),
      landed: jobs.filter(({ group }) => group === "landed").map(settled),
      done: jobs.filter(({ group, outcome }) => group === "over" && outcome === "done").map(settled),
      awake: all.filter((session) => session.process || session.turn || openJob(session)),
    };
    element.hidden = !sessions.loaded;
    start.hidden = Object.values(lists).some((list) => list.length);
    element.classList.toggle("empty", !start.hidden);
    [heading.textContent, summary.textContent] = headline(lists);
    for (const [name, part] of Object.entries(parts)) part.show(lists[name]);
  });
  sessions.watch(paint, signal);
  watchReport((report) => {
    ({ jobs } = report);
    fill(fault, report.error && problem(report.error)).hidden = !report.error;
    tiles.show(report);
    paint();
  }, signal);
  return element;
}
