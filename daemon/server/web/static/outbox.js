// Prompts that the daemon has not yet confirmed. Each survives a reload and is resent until it is answered,
// with a key so that it runs once. A refused prompt stays, with the reason. The outbox dispatches "change".

import { newKey, rpc } from "./rpc.js";
import { inTab } from "./storage.js";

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

  post(request) {
    this.#keep([...this.#letters, { request: { ...request, key: newKey() }, posted: Date.now() }]);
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
      const delivery = this.#deliver(letter);
      // A steering text is answered only once its agent takes it, and a hung agent must not hold up the rest.
      if (letter.request.ifBusy !== "steer") await delivery;
    }
    this.#sending = false;
  }

  async #deliver(letter) {
    this.#begun.add(letter);
    try {
      await rpc.insist("turn.start", letter.request);
      this.discard(letter);
    } catch (error) {
      letter.refusal = error.message;
      this.#keep(this.#letters);
    }
  }
}

export const outbox = new Outbox();
