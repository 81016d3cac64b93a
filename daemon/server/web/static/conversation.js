// One session: its heading, its timeline, and the dock from which a person acts.

import { menuItems } from "./actions.js";
import { askList } from "./asks.js";
import { showChanges } from "./changes.js";
import { childList } from "./children.js";
import { composer } from "./composer.js";
import { menu, stateBadge } from "./controls.js";
import { fill, h, redrawn } from "./dom.js";
import { icon } from "./icons.js";
import { jobPanel } from "./jobs.js";
import { queueList } from "./queue.js";
import { linkTo, sessions } from "./sessions.js";
import { statusOf } from "./status.js";
import { Timeline } from "./timeline.js";
import { memory, reveal, titleOf, usage } from "./words.js";

const drawFacts = (provider, parent, cwd, branch, ...figures) => [
  h("span", {}, provider),
  parent && h("a", { href: parent.href }, `Child of ${parent.title}`),
  h("span.path", { title: cwd }, icon("folder"), h("span", {}, h("bdi", {}, reveal(cwd)))),
  branch && h("span.extra", {}, icon("branch"), branch),
  figures.map((figure) => figure && h("span.extra", {}, figure)),
];

export function conversation(sessionId, signal, hit) {
  const [heading, state, facts] = [
    h("h1", { tabindex: -1 }, "Session"),
    h("span", { role: "status" }),
    h("div.about"),
  ];
  const showTitle = redrawn(heading, (title) => title);
  const showState = redrawn(state, stateBadge);
  const showFacts = redrawn(facts, drawFacts);

  const timeline = new Timeline(sessionId, signal, hit);
  const writer = composer(sessionId, () => timeline.jumpToLatest());
  const asks = askList({ within: sessionId, fallback: writer.input });
  const queue = queueList(sessionId, { edit: writer.restore, fallback: writer.input }, signal);
  const children = childList(sessionId);
  const job = jobPanel(signal);
  const review = h(
    "button.review",
    { onclick: () => showChanges(sessions.get(sessionId)) },
    icon("diff"),
    "Review",
  );
  const closed = h(
    "p.closed",
    { hidden: true },
    icon("archive"),
    "This session is archived. Fork it to carry on.",
  );
  const back = h("a.button.quiet.square.back", { href: "#", "aria-label": "All sessions" }, icon("back"));
  const actions = menu("Session actions", () =>
    sessions.get(sessionId) ? menuItems(sessions.get(sessionId)) : [],
  );
  const element = h(
    "div.conversation",
    {},
    h("header.bar", {}, back, h("div.titles", {}, heading, facts), state, review, actions),
    timeline.element,
    h(
      "div.dock",
      {},
      h("div.column", {}, asks.element, children.element, job.element, queue.element, writer.element, closed),
    ),
  );

  const lose = (error) => {
    const title =
      error.reason === "not_found" ? "This session does not exist" : "This session cannot be read";
    const why = error.reason === "not_found" ? "It may have been deleted." : error.message;
    fill(
      element,
      h("div.empty", {}, h("h1", {}, title), h("p", {}, why), h("a.button", { href: "#" }, "All sessions")),
    );
  };
  let finding = null;
  sessions.watch(() => {
    const session = sessions.get(sessionId);
    if (!session) return (finding ??= sessions.find(sessionId).then(() => (finding = null), lose));
    showTitle(titleOf(session));
    showState(...statusOf(session));
    element.classList.toggle("in-worktree", Boolean(session.worktree));
    const parent = sessions.get(session.parentId);
    showFacts(
      session.provider,
      parent && { href: linkTo(parent), title: titleOf(parent) },
      session.cwd,
      session.worktree?.branch,
      memory(session),
      usage(session),
    );
    closed.hidden = !(writer.element.hidden = session.state === "archived");
    timeline.show(session);
    asks.show([session, ...children.show()]);
    job.show(session);
    queue.show(session);
    writer.show(session);
  }, signal);
  return element;
}
