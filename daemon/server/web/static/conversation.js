// One session: its heading, its timeline, and the dock from which a person acts.

import { menuItems, unarchive } from "./actions.js";
import { askList } from "./asks.js";
import { backLink } from "./attention.js";
import { showChanges } from "./changes.js";
import { childList } from "./children.js";
import { composer } from "./composer.js";
import { attachment } from "./content.js";
import { copyButton, iconButton, menu, stateBadge } from "./controls.js";
import { fill, h, redrawn, withCode } from "./dom.js";
import { Draft, takeLapsedAnswer } from "./drafts.js";
import { descendants, familyOf, hasBusyChild, statusOfFamily } from "./family.js";
import { icon } from "./icons.js";
import { jobPanel } from "./jobs.js";
import { outbox } from "./outbox.js";
import { queueList } from "./queue.js";
import { linkTo, sessions } from "./sessions.js";
import { Timeline } from "./timeline.js";
import { memory, reveal, titleOf, usage } from "./words.js";

const drawFacts = (provider, parent, cwd, branch, ...figures) => [
  h("span", {}, provider),
  parent && h("a", { href: parent.href }, `Child of ${parent.title}`),
  h("span.path", { title: cwd }, icon("folder"), h("span", {}, h("bdi", {}, reveal(cwd)))),
  branch && h("span.extra", {}, icon("branch"), branch),
  figures.map((figure) => figure && h("span.extra", {}, figure)),
];

/** Shows a prompt that can no longer be sent, so that it can be copied. */
function unsent(prompt, discard) {
  if (!prompt.length) return null;
  const words = prompt.flatMap((block) => block.text ?? []).join("\n\n");
  return h(
    "div.unsent",
    {},
    h(
      "div.who",
      {},
      h("span", {}, "You had not sent this"),
      words && copyButton("Copy the text", () => words),
      discard && iconButton("trash", "Discard the draft", discard),
    ),
    h("div.said", { tabindex: 0 }, prompt.filter((block) => block.type === "image").map(attachment), words),
  );
}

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
  const draft = new Draft(sessionId, signal);
  const writer = composer(sessionId, draft, () => timeline.jumpToLatest());
  const asks = askList({ within: sessionId, fallback: writer.input });
  const children = childList();
  const job = jobPanel(signal);
  const review = h(
    "button.review",
    { onclick: () => showChanges(sessions.get(sessionId)) },
    icon("diff"),
    "Review",
  );
  const edit = (prompt) => (draft.add(prompt), writer.input.focus());
  const queue = queueList(sessionId, { edit, fallback: writer.input }, signal);
  const closed = h("div.archived", { hidden: true });
  const reopen = h("button", { onclick: () => unarchive(sessionId) }, "Unarchive");
  const showClosed = () =>
    closed.hidden ||
    fill(
      closed,
      unsent(draft.prompt, () => draft.clear()),
      h("p.closed", {}, icon("archive"), "This session is archived.", reopen),
    );
  draft.addEventListener("change", showClosed);
  const back = backLink(sessionId, signal);
  const actions = menu("Session actions", () => menuItems(sessions.get(sessionId)));
  const [opener] = actions;
  sessions.watch(() => (opener.disabled = !sessions.get(sessionId)), signal);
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
    const letters = outbox.of(sessionId);
    const typed = [
      ...takeLapsedAnswer(sessionId, []),
      ...letters.flatMap(({ request }) => request.prompt),
      ...draft.prompt,
    ];
    for (const letter of letters) outbox.discard(letter);
    const leave = h("a.button", { href: "#" }, "All sessions");
    fill(element, h("div.empty", {}, h("h1", {}, title), h("p", {}, withCode(why)), unsent(typed), leave));
  };
  let finding = null;
  sessions.watch(() => {
    const session = sessions.get(sessionId);
    if (!session) return (finding ??= sessions.find(sessionId).then(() => (finding = null), lose));
    const family = familyOf(sessions.all(), sessionId);
    showTitle(titleOf(session));
    showState(...statusOfFamily(family));
    element.classList.toggle("in-worktree", Boolean(session.worktree));
    const parent = sessions.get(session.parentId);
    showFacts(
      session.provider,
      parent && { href: linkTo(parent), title: titleOf(parent) },
      session.worktree?.repository ?? session.cwd,
      session.worktree?.branch,
      session.sandbox && "sandboxed",
      memory(session),
      usage(session),
    );
    const lapsed = takeLapsedAnswer(sessionId, [...session.approvals, ...session.questions]);
    if (lapsed.length) draft.add(lapsed);
    if ((session.state === "archived") === closed.hidden) {
      [writer.element.hidden, closed.hidden] = [closed.hidden, !closed.hidden];
      showClosed();
    }
    timeline.show(session);
    asks.show([session, ...descendants(family)]);
    children.show(family);
    job.show(session);
    queue.show(session);
    writer.show(session, hasBusyChild(family));
  }, signal);
  return element;
}
