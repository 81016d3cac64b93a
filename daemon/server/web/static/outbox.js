// Prompts that the daemon has not yet confirmed. Each has a key and outlasts a reload, so it is sent
// until it is answered and runs once. One that is refused stays, with the reason. It dispatches "change".

import { newKey, rpc } from "./rpc.js";
import { inTab } from "./storage.js";

class Outbox extends EventTarget {
  #letters = inTab.get("outbox") ?? [];
  #sending = false;

  constructor() {
    super();
    // They go with the tab, and even with a reload if they are too large for its storage.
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

  /** One at a time, which keeps them in order. */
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
