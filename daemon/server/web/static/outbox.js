// Prompts that the daemon has not yet confirmed. Each survives a reload and is resent until it is answered,
// with a key so that it runs once. A refused prompt stays, with the reason. The outbox dispatches "change".

import { newKey, rpc } from "./rpc.js";
import { inTab } from "./storage.js";

class Outbox extends EventTarget {
  #letters = inTab.get("outbox") ?? [];
  #sending = false;

  constructor() {
    super();
    // Warn first: unsent prompts are lost with the tab, and even on a reload if too large to store.
    addEventListener("beforeunload", (event) => this.#letters.length && event.preventDefault());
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
    inTab.set("outbox", (this.#letters = letters));
    this.dispatchEvent(new Event("change"));
  }

  /** Sends the prompts one at a time, which keeps them in order. */
  async #send() {
    if (this.#sending) return;
    this.#sending = true;
    for (let letter; (letter = this.#letters.find(({ refusal }) => !refusal));) {
      try {
        await rpc.insist("turn.start", letter.request);
        this.discard(letter);
      } catch (error) {
        letter.refusal = error.message;
        this.#keep(this.#letters);
      }
    }
    this.#sending = false;
  }
}

export const outbox = new Outbox();
