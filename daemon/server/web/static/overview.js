// The first page: what waits for an answer, in any session, and every agent that is running.

import { stopButton } from "./actions.js";
import { askList } from "./asks.js";
import { stateBadge } from "./controls.js";
import { createSession } from "./create.js";
import { batched, fill, h, keyedList } from "./dom.js";
import { icon } from "./icons.js";
import { linkTo, needsPerson, sessions } from "./sessions.js";
import { openJob, statusOf } from "./status.js";
import { basename, count, memory, reveal, titleOf, usage } from "./words.js";

const COLUMNS = ["Session", "State", "Provider", "Folder", "Memory", "Usage"];

function drawRow(session, old) {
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
  const folder = h("span", { title: session.cwd }, reveal(basename(session.cwd)));
  [session.provider, folder, memory(session) || "–", usage(session) || "Unknown"].forEach((cell, n) =>
    fill(rest[n], cell),
  );
  if (!old) rest.at(-1).append(stop.element);
  stop.show(session);
  return row;
}

export function overview(signal) {
  const heading = h("h1", { tabindex: -1 });
  const summary = h("p");
  const asks = askList({ named: true, fallback: heading });
  const body = h("tbody");
  const head = h(
    "tr",
    {},
    COLUMNS.map((name) => h("th", {}, name)),
    h("th", {}, h("span.unseen", {}, "Actions")),
  );
  const table = h("table.agents", { "aria-label": "Running agents" }, h("thead", {}, head), body);
  const start = h("button.primary", { onclick: createSession }, icon("plus"), "Start a session");
  const element = h(
    "div.overview",
    { hidden: true },
    h("div.column", {}, heading, summary, asks.element, table, start),
  );
  const showRows = keyedList(body, {
    key: (session) => session.sessionId,
    version: (s) => [titleOf(s), statusOf(s), s.turn?.turnId, memory(s), usage(s)].join(),
    draw: drawRow,
  });

  const paint = batched(() => {
    const all = sessions.all();
    const awake = all.filter((session) => session.process || session.turn || openJob(session));
    const needy = all.filter(needsPerson);
    element.hidden = !sessions.loaded;
    element.classList.toggle("empty", !awake.length);
    table.hidden = !awake.length;
    start.hidden = !table.hidden;
    const [title, words] = awake.length
      ? [
          needy.length
            ? `${count(needy.length, "session")} ${needy.length === 1 ? "needs" : "need"} you`
            : "Nothing needs you",
          `${count(awake.length, "agent")} running. They carry on when you close this page.`,
        ]
      : all.length
        ? ["No agent is running", "Pick a session to carry on where it left off, or start another."]
        : [
            "Start your first agent",
            "Choose a provider and a folder. Turnkeeper keeps the agent running, and tells you when it needs you.",
          ];
    [heading.textContent, summary.textContent] = [title, words];
    asks.show(needy);
    showRows(awake);
  });
  sessions.watch(paint, signal);
  return element;
}
