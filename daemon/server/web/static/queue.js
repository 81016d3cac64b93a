// The prompts that have not started: those in the daemon's queue, and those that it has yet to take.

import { complain, iconButton } from "./controls.js";
import { fill, h, keyedList, single, withCode } from "./dom.js";
import { outbox } from "./outbox.js";
import { rpc } from "./rpc.js";
import { count, gist } from "./words.js";

const ROWS = 50;
/** A prompt that the daemon accepts within this many ms gets no row, which would only flicker. */
const PROMPTLY = 300;

/** `edit(prompt)` puts a refused prompt back in the composer. */
export function queueList(sessionId, { edit, fallback }, signal) {
  let session = { queue: [] };
  const list = h("ol", { "aria-label": "Queued prompts" });
  const hint = h("p.hint");
  const total = h("p.total");
  const element = h("div.queue", { hidden: true }, total, list, hint);
  const removal = (label, action) =>
    iconButton(
      "close",
      label,
      single(() => (fallback.focus(), action())),
    );

  function queued({ turnId }) {
    const words = h("span.gist");
    rpc.insist("turn.prompt", { sessionId, turnId }).then(
      ({ prompt }) => fill(words, gist(prompt)),
      () => {},
    );
    // If the prompt has just started, this stops its turn, which is still what the user meant.
    const remove = () => rpc.call("turn.cancel", { sessionId, turnId }).catch(complain);
    return h("li", {}, h("span.tag", {}, "Queued"), words, removal("Remove from the queue", remove));
  }

  function unsent(letter) {
    const { request, refusal } = letter;
    const words = h("span.gist", {}, gist(request.prompt));
    const doing = request.ifBusy === "steer" ? "Steering" : "Sending";
    if (!refusal) return h("li", {}, h("span.tag", {}, doing), words);
    const again = h("button", { onclick: () => (outbox.discard(letter), edit(request.prompt)) }, "Edit");
    return h(
      "li.refused",
      {},
      h("span.tag", {}, "Not sent"),
      words,
      again,
      removal("Discard", () => outbox.discard(letter)),
      h("p", { role: "alert" }, withCode(refusal)),
    );
  }

  const showRows = keyedList(list, {
    key: (item) => item.request?.key ?? item.turnId,
    version: (item) => item.refusal,
    draw: (item) => (item.request ? unsent(item) : queued(item)),
  });
  const paint = () => {
    const letters = outbox
      .of(sessionId)
      .filter(({ refusal, posted }) => refusal || Date.now() - posted > PROMPTLY);
    const rows = [...session.queue.slice(0, ROWS), ...letters];
    const unlisted = session.queue.length - ROWS;
    showRows(rows);
    element.hidden = !rows.length;
    total.hidden = rows.length < 2;
    total.textContent = `${count(session.queue.length + letters.length, "prompt")} waiting`;
    hint.textContent = session.queueHeld
      ? "The queue is held after a failure. Your next prompt releases it."
      : unlisted > 0
        ? `And ${unlisted} more.`
        : "";
    hint.hidden = !hint.textContent;
  };
  const paintTwice = () => {
    paint();
    setTimeout(paint, PROMPTLY + 20);
  };
  outbox.addEventListener("change", paintTwice, { signal });
  paintTwice();
  return { element, show: (latest) => ((session = latest), paint()) };
}
