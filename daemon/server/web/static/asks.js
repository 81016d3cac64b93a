// Open approvals and questions. They are drawn from the session, so an answer clears them in every tab.

import { longText } from "./content.js";
import { complain, explain } from "./controls.js";
import { fill, h, keyedList, single, text } from "./dom.js";
import { questionForm } from "./forms.js";
import { icon } from "./icons.js";
import { rpc } from "./rpc.js";
import { linkTo } from "./sessions.js";
import { callTitle, whatWouldRun } from "./tools.js";
import { reveal, revealAll, titleOf } from "./words.js";

/** A new card ignores clicks for this many ms, since a click meant for the previous card may land on it. */
const ARMING = 400;

function card({ session, named, fallback }, { mark, kind, title, body, buttons, onsubmit }) {
  const problem = h("div.problem", { role: "alert" });
  const controls = h("fieldset.buttons", { disabled: true, "aria-label": "Your answer" }, buttons);
  const inside = h("div.ask-body", { tabindex: 0 }, title, body);
  // Warn of overflow: many systems hide scrollbars, and the part that is out of sight is approved too.
  const overflow = h("p.overflow", { hidden: true }, "This does not all fit. Scroll it to see the rest.");
  const measure = () => (overflow.hidden &&= inside.scrollHeight <= inside.clientHeight + 2);
  new ResizeObserver(() => requestAnimationFrame(measure)).observe(inside);
  const origin = named && h("a", { href: linkTo(session) }, titleOf(session));
  const element = h(
    "form.ask",
    { onsubmit },
    h("div.ask-head", {}, icon(mark), h("h2", {}, kind), origin),
    inside,
    overflow,
    problem,
    controls,
  );
  setTimeout(() => (controls.disabled = false), ARMING);

  element.answer = async (method, params) => {
    if (controls.disabled) return;
    if (element.contains(document.activeElement) && matchMedia("(pointer: fine)").matches) fallback.focus();
    controls.disabled = true;
    fill(problem);
    try {
      await rpc.call(method, { sessionId: session.sessionId, ...params });
    } catch (error) {
      if (error.reason === "already_resolved")
        return complain({ message: "That was settled elsewhere first, so your answer was not used." });
      fill(problem, h("div", {}, explain(error)));
      controls.disabled = false;
    }
  };
  return element;
}

function approval(context, request) {
  const first = request.options.find((option) => option.kind === "allow_once");
  const button = (option) => {
    const onclick = single(() =>
      element.answer("approval.answer", { approvalId: request.approvalId, optionId: option.optionId }),
    );
    return h(
      option === first ? "button.primary" : "button",
      { type: "button", onclick },
      reveal(text(option.name) || option.optionId),
    );
  };
  const element = card(context, {
    mark: "key",
    kind: "Approval needed",
    title:
      request.title?.length > 2000
        ? longText(request.title, "p.ask-title", revealAll)
        : h("p.ask-title", {}, callTitle(request)),
    body: [whatWouldRun(request), request.why && h("p.hint", {}, reveal(text(request.why)))],
    buttons: request.options.map(button),
  });
  return element;
}

function question(context, { questionId, message, requestedSchema }) {
  const form = questionForm(requestedSchema);
  const answer = (params) => element.answer("question.answer", { questionId, ...params });
  const element = card(context, {
    mark: "question",
    kind: "The agent has a question",
    title: longText(message, "p.ask-title", reveal),
    body: form.elements,
    buttons: [
      h("button.primary", {}, "Answer"),
      h("button", { type: "button", onclick: single(() => answer({ action: "decline" })) }, "Decline"),
    ],
    onsubmit(event) {
      event.preventDefault();
      answer({ content: form.read() });
    },
  });
  return element;
}

const draw = (context, request) => (request.approvalId ? approval : question)(context, request);

/** Draws a request. If the session has abridged it, the whole is fetched first, for the user to judge. */
function drawWhole(context, request) {
  if (!request.abridged) return draw(context, request);
  const holder = h("div.whole", {}, h("p.hint", {}, "Loading a large request…"));
  rpc
    .insist("session.history", { sessionId: context.session.sessionId, after: request.seq - 1, limit: 1 })
    .then(({ events: [whole] }) => {
      fill(holder, draw(context, whole));
      if (holder.isConnected) pause(holder.parentNode);
    })
    .catch((error) => fill(holder, h("div.problem", { role: "alert" }, h("div", {}, explain(error)))));
  return holder;
}

/** A card names its session, unless it is shown `within` that one. After an answer, `fallback` has focus. */
export function askList({ within, fallback }) {
  const element = h("div.asks");
  const more = h("p.hint", { hidden: true });
  const cards = h("div.cards");
  element.append(cards, more);
  const showCards = keyedList(cards, {
    key: ({ session, request }) => `${session.sessionId}/${request.approvalId ?? request.questionId}`,
    draw: ({ session, request }) =>
      drawWhole({ session, named: session.sessionId !== within, fallback }, request),
  });
  // Show one card for each session, so that no card slides under a pointer that was aimed at another.
  const show = (list) => {
    const open = list.map((session) => [
      session,
      [...session.approvals, ...session.questions].sort((a, b) => a.seq - b.seq),
    ]);
    const shown = open
      .filter(([, requests]) => requests.length)
      .map(([session, [request]]) => ({ session, request }));
    const behind = open.reduce((sum, [, requests]) => sum + requests.length, 0) - shown.length;
    const before = [...cards.children];
    showCards(shown);
    if (before.some((node, n) => cards.children[n] !== node)) pause(cards);
    element.hidden = !shown.length;
    more.hidden = !behind;
    more.textContent = `${behind} more ${behind === 1 ? "waits" : "wait"} behind this.`;
  };
  return { element, show };
}

/** Ignores clicks for a moment after the cards have moved. */
function pause(cards) {
  cards.classList.add("moved");
  clearTimeout(cards.timer);
  cards.timer = setTimeout(() => cards.classList.remove("moved"), ARMING);
}
