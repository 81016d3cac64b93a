// The first page: what waits for an answer, what failed, what is ready to land, and every running agent.

import { archive, stopButton } from "./actions.js";
import { askList } from "./asks.js";
import { showChanges } from "./changes.js";
import { stateBadge } from "./controls.js";
import { createSession } from "./create.js";
import { batched, fill, h, keyedList, newId } from "./dom.js";
import { icon } from "./icons.js";
import { land } from "./landing.js";
import { linkTo, sessions } from "./sessions.js";
import { FAILED, groupOf, needsPerson, needsReview, openJob, READY, statusOf } from "./status.js";
import { count, folderOf, memory, moment, reveal, titleOf, usage } from "./words.js";

const COLUMNS = ["Session", "State", "Provider", "Folder", "Memory", "Usage"];
const ROWS = 8;

function section(title, ...body) {
  const id = newId();
  return h("section", { "aria-labelledby": id }, h("h2", { id }, title), body);
}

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

function drawOutcome(session) {
  const { sessionId, lastError, lastEnding, lastActive, unlanded } = session;
  const action = (selector, label, act) =>
    h(selector, { onclick: () => act(sessions.get(sessionId)) }, label);
  const words = lastError?.message ?? `${lastEnding?.message ?? ""} It has ${unlanded}.`;
  return h(
    "li",
    {},
    h(
      "div.outcome-head",
      {},
      h("a", { href: linkTo(session) }, titleOf(session)),
      stateBadge(...statusOf(session)),
      h("time", {}, moment(lastActive)),
    ),
    h("p", {}, reveal(words.slice(0, 400))),
    h(
      "div.buttons",
      {},
      unlanded && action("button", "Review", showChanges),
      !lastError || (unlanded && needsReview(session))
        ? action(lastError ? "button" : "button.primary", "Land…", land)
        : action("button", "Archive…", archive),
    ),
  );
}

/** Lists sessions whose work has ended, the latest first. */
function outcomeList(title) {
  let [most, latest] = [ROWS, []];
  const list = h("ul.outcomes");
  const more = h("button.more", { onclick: () => ((most *= 4), show(latest)) });
  const element = section(title, list, more);
  const showRows = keyedList(list, {
    key: (session) => session.sessionId,
    version: (s) => [titleOf(s), s.lastActive, s.unlanded].join(),
    draw: drawOutcome,
  });
  const show = (members) => {
    latest = members.sort((a, b) => b.lastActive - a.lastActive);
    showRows(latest.slice(0, most));
    [element.hidden, more.hidden] = [!latest.length, latest.length <= most];
    more.textContent = `Show more: ${count(latest.length - most, "session")} hidden`;
  };
  return { element, show };
}

function headline({ needy: asking, review, failed, ready, awake }) {
  const needy = [...asking, ...review];
  const news = [
    needy.length && `${count(needy.length, "session")} ${needy.length === 1 ? "needs" : "need"} you`,
    failed.length && `${needy.length ? failed.length : count(failed.length, "session")} failed`,
    ready.length && `${ready.length} ready to land`,
  ].filter(Boolean);
  const running = awake.length
    ? `${count(awake.length, "agent")} running. Closing this page stops nothing.`
    : "No agent is running.";
  if (news.length || awake.length) return [news.join(", ") || "Nothing needs you", running];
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
    awake: agentTable(),
  };
  const start = h("button.primary", { onclick: createSession }, icon("plus"), "Start a session");
  const element = h(
    "div.overview",
    { hidden: true },
    h(
      "div.column",
      {},
      heading,
      summary,
      Object.values(parts).map((part) => part.element),
      start,
    ),
  );

  const paint = batched(() => {
    const all = sessions.all();
    const lists = {
      needy: all.filter(needsPerson),
      review: all.filter(needsReview),
      failed: all.filter((session) => groupOf(session) === FAILED),
      ready: all.filter((session) => groupOf(session) === READY),
      awake: all.filter((session) => session.process || session.turn || openJob(session)),
    };
    element.hidden = !sessions.loaded;
    start.hidden = Object.values(lists).some((list) => list.length);
    element.classList.toggle("empty", !start.hidden);
    [heading.textContent, summary.textContent] = headline(lists);
    for (const [name, part] of Object.entries(parts)) part.show(lists[name]);
  });
  sessions.watch(paint, signal);
  return element;
}
