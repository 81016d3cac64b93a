// Open approvals and questions. They are drawn from the session, so an answer clears them in every tab.

import { longText } from "./content.js";
import { complain, inform, problem } from "./controls.js";
import { fill, h, keyedList, single, text, withCode } from "./dom.js";
import { keepAnswer } from "./drafts.js";
import { eventAt } from "./feed.js";
import { questionForm } from "./forms.js";
import { icon } from "./icons.js";
import { outbox } from "./outbox.js";
import { rpc } from "./rpc.js";
import { linkTo } from "./sessions.js";
import { callTitle, whatWouldRun } from "./tools.js";
import { reveal, revealAll, textBlock, titleOf } from "./words.js";

/** A new card ignores clicks for this many ms, since a click meant for the previous card may land on it. */
const ARMING = 400;

function card({ session, named, fallback }, request, { mark, kind, title, body, buttons, onsubmit }) {
  let refusal;
  const controls = h("fieldset.buttons", { disabled: true, "aria-label": "Your answer" }, buttons);
  const inside = h("div.ask-body", { tabindex: 0 }, title, body);
  // Warn of overflow: many systems hide scrollbars, and the part that is out of sight is approved too.
  const overflow = h("p.overflow", { hidden: true }, "This does not all fit. Scroll it to see the rest.");
  const measure = () =>
    (overflow.hidden = inside.scrollHeight <= inside.clientHeight + overflow.offsetHeight + 2);
  new ResizeObserver(() => requestAnimationFrame(measure)).observe(inside);
  const origin = named && h("a", { href: linkTo(session) }, titleOf(session));
  const element = h(
    "form.ask",
    { onsubmit },
    h("div.ask-head", {}, icon(mark), h("h2", {}, kind), origin),
    inside,
    overflow,
    controls,
  );
  setTimeout(() => (controls.disabled = false), ARMING);

  const entered = keepAnswer(element, session.sessionId, request.seq);

  /** Runs `send(call)`, where `call` calls a method about this request. A refusal shows in the card. */
  element.answer = async (send) => {
    if (controls.disabled) return;
    if (element.contains(document.activeElement) && matchMedia("(pointer: fine)").matches) fallback.focus();
    controls.disabled = true;
    refusal?.remove();
    entered.forget();
    const { approvalId, questionId } = request;
    try {
      await send((method, params) =>
        rpc.call(method, { sessionId: session.sessionId, approvalId, questionId, ...params }),
      );
    } catch (error) {
      entered.save();
      if (error.reason === "already_resolved")
        return complain({ message: "That was settled elsewhere first, so your answer was not used." });
      controls.before((refusal = problem(error)));
      controls.disabled = false;
    }
  };
  return element;
}

/** The kinds of call that have no command or file for a rule to name. */
const NO_RULE = ["switch_mode", "think", "fetch"];

const savedRules = ({ rules, path }) => [
  h("p", {}, rules.length ? `Saved in ${reveal(path)}:` : "The rules allow it already."),
  rules.map((rule) =>
    h(
      "pre",
      {},
      Object.entries(rule).map(([key, value]) => `${key} = ${revealAll(JSON.stringify(value))}\n`),
    ),
  ),
];

function approval(context, request) {
  const ofKind = (kind) => request.options.filter((option) => option.kind === kind);
  const [allows, [denial]] = [ofKind("allow_once"), ofKind("reject_once")];
  const button = (selector, label, send) =>
    h(selector, { type: "button", onclick: single(() => element.answer(send)) }, label);
  const choose =
    ({ optionId }, message) =>
    (call) =>
      call("approval.answer", { optionId, message });
  const offered = (option) =>
    button(
      option === allows[0] ? "button.primary" : "button",
      reveal(text(option.name) || option.optionId),
      choose(option),
    );
  const allowAndSave = async (call) => {
    inform(savedRules(await call("rule.save")));
    await choose(allows[0])(call);
  };
  const denyWithReason = async (call) => {
    const message = reason.value.trim();
    await choose(denial, message)(call);
    // An agent that cannot be steered gets a steering text as its next prompt, ahead of the queue.
    if (message && !request.takesMessage)
      outbox.post({ sessionId: context.session.sessionId, prompt: [textBlock(message)], ifBusy: "steer" });
  };

  const reason = h("input", {
    "aria-label": "Reason",
    placeholder: "What to do instead",
    required: true,
  });
  const route = context.session.steerable ? "as steering" : "as your next prompt";
  const reasonRow = h(
    "div.reason",
    { hidden: true },
    reason,
    h("button", {}, "Deny and tell"),
    !request.takesMessage &&
      h("p.hint", {}, `This agent takes no reason with a denial, so it gets this ${route}.`),
  );
  const showReason = () => ([reasonRow.hidden, opener.hidden] = [false, true]);
  const opener = h(
    "button.quiet",
    { type: "button", onclick: () => (showReason(), reason.focus()) },
    "Deny with a reason…",
  );

  const element = card(context, request, {
    mark: "key",
    kind: "Approval needed",
    title:
      request.title?.length > 2000
        ? longText(request.title, "p.ask-title", revealAll)
        : h("p.ask-title", {}, callTitle(request)),
    body: [
      whatWouldRun(request),
      request.why && h("p.hint", {}, withCode(`Why it asks: ${reveal(request.why)}`)),
    ],
    buttons: [
      request.options.map(offered),
      h(
        "div.further",
        {},
        allows.length === 1 &&
          !NO_RULE.includes(request.kind) &&
          button("button.quiet", "Allow and save a rule", allowAndSave),
        denial && opener,
      ),
      denial && reasonRow,
    ],
    onsubmit(event) {
      event.preventDefault();
      element.answer(denyWithReason);
    },
  });
  if (reason.value) showReason();
  return element;
}

function question(context, request) {
  const form = questionForm(request.requestedSchema);
  const answer = (params) => element.answer((call) => call("question.answer", params));
  const element = card(context, request, {
    mark: "question",
    kind: "The agent has a question",
    title: longText(request.message, "p.ask-title", reveal),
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
  eventAt(context.session.sessionId, request.seq)
    .then((whole) => {
      fill(holder, draw(context, whole));
      if (holder.isConnected) pause(holder.parentNode);
    })
    .catch((error) => fill(holder, problem(error)));
  return holder;
}

/**
 * A card names its session, unless it is shown `within` that one, where there is room for only one card.
 * After an answer, `fallback` has focus.
 */
export function askList({ within, fallback }) {
  const element = h("div.asks");
  const more = h("p.hint", { hidden: true });
  let shown = [];
  const cards = h("div.cards");
  element.append(cards, more);
  const showCards = keyedList(cards, {
    key: ({ session, request }) => `${session.sessionId}/${request.approvalId ?? request.questionId}`,
    draw: ({ session, request }) =>
      drawWhole({ session, named: session.sessionId !== within, fallback }, request),
  });
  // Show at most one card for each session, so that no card slides under a pointer that was aimed at another.
  const show = (list) => {
    const open = list.map((session) => [
      session,
      [...session.approvals, ...session.questions].sort((a, b) => a.seq - b.seq),
    ]);
    const firsts = open
      .filter(([, requests]) => requests.length)
      .map(([session, [request]]) => ({ session, request }));
    const staying = firsts.filter(({ session }) => session.sessionId === shown[0]?.session.sessionId);
    shown = within ? [...staying, ...firsts].slice(0, 1) : firsts;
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
