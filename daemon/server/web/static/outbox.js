// Prompts that the daemon has not yet confirmed. Each survives a reload and is resent until it is answered,
// with a key so that it runs once. A refused prompt stays, with the reason. The outbox dispatches "change".

import { Disconnected, newKey, rpc } from "./rpc.js";
import { inTab } from "./storage.js";

const HELD_BACK = "The prompt before this one was not sent, so neither was this.";

class Outbox extends EventTarget {
  #letters = inTab.get("outbox") ?? [];
  #sending = false;
  #begun = new WeakSet();

  constructor() {
    super();
    // Warn first: unsent prompts are lost with the tab, and even on a reload if too large to store.
    addEventListener("beforeunload", (event) => this.#letters.length && event.preventDefault());
    rpc.on("status", () => rpc.revoked && this.#keep([]));
    this.#send();
  }

  of(sessionId) {
    return this.#letters.filter((letter) => letter.request.sessionId === sessionId);
  }

  /** `turnId` is the turn that the prompt is meant to interrupt or steer. */
  post(request, turnId) {
    this.#keep([...this.#letters, { request: { ...request, key: newKey() }, turnId, posted: Date.now() }]);
    this.#send();
  }

  discard(letter) {
    this.#keep(this.#letters.filter((other) => other !== letter));
  }

  #keep(letters) {
    this.#letters = letters;
    inTab.set("outbox", letters.length ? letters : null);
    this.dispatchEvent(new Event("change"));
  }

  /** Sends the prompts one at a time, which keeps them in order. */
  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    for (let letter; (letter = this.#letters.find((one) => !one.refusal && !this.#begun.has(one)));) {
      if (letter.turnId) await queueIfTooLate(letter);
      const delivery = this.#deliver(letter);
      // A steering text is answered only once its agent takes it, and a hung agent must not hold up the rest.
      if (letter.request.ifBusy !== "steer") await delivery;
    }
    this.#sending = false;
  }

  async #deliver(letter) {
    this.#begun.add(letter);
    try {
      await rpc.call("turn.start", letter.request);
      this.discard(letter);
    } catch (error) {
      // A prompt is refused as `busy` only by a daemon that is shutting down.
      if (!(error instanceof Disconnected) && error.reason !== "busy") return this.#refuse(letter, error);
      await rpc.nextConnection();
      this.#begun.delete(letter);
      this.#send();
    }
  }

  /** The session's later prompts may depend on the refused one, so they wait for the user too. */
  #refuse(letter, error) {
    for (const later of this.of(letter.request.sessionId))
      if (!this.#begun.has(later)) later.refusal ??= HELD_BACK;
    letter.refusal = error.message;
    this.#keep(this.#letters);
  }
}

/** A prompt that has waited for the daemon is for the turn that its writer saw, and no later turn or job. */
async function queueIfTooLate({ request, turnId }) {
  const { turn } = await rpc.insist("session.get", { sessionId: request.sessionId }).catch(() => ({}));
  if (turn?.turnId !== turnId) request.ifBusy = "queue";
}

export const outbox = new Outbox();
