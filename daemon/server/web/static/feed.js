// A window onto one session's events, from seq `#first` to `#last`. It slides either way and stays small,
// so the page costs the same however long the session is. At the newest end it is `live`, and subscribed.

import { complain } from "./controls.js";
import { Disconnected, rpc } from "./rpc.js";
import { isConversation, PART, Transcript } from "./transcript.js";

const PAGE = 200;
/** How much transcript weight to keep while following the end, and while reading back. */
const FOLLOWING = 150;
const READING = 1000;

export async function eventAt(sessionId, seq) {
  return (await rpc.insist("session.history", { sessionId, after: seq - 1, limit: 1 })).events[0];
}

export class Feed {
  transcript = new Transcript();
  ready = false;
  live = false;
  /** The event that the window was opened at, if that was not the end. */
  opening = null;
  #first = 1;
  #last = 0;
  #work = Promise.resolve();
  #jobs = 0;
  #sessionId;
  #reader;
  #signal;

  /** `reader` is told of each change by `changed()`, and says by `following` whether it is at the end. */
  constructor(sessionId, reader, signal, seq) {
    [this.#sessionId, this.#reader, this.#signal] = [sessionId, reader, signal];
    rpc.on("session.events", (batch) => batch.sessionId === sessionId && this.#receive(batch.events), signal);
    rpc.on("open", () => this.live && this.#subscribe(), signal);
    signal.addEventListener("abort", () => this.#unsubscribe());
    if (seq) this.#openAt(seq);
    else this.latest();
  }

  get hasOlder() {
    return this.#first > 1;
  }

  get busy() {
    return this.#jobs > 0;
  }

  latest() {
    this.#move(async () => {
      this.#restart(await this.#pageBefore(Number.MAX_SAFE_INTEGER));
      this.#subscribe();
    });
  }

  #openAt(seq) {
    this.#move(async () => {
      const events = await this.#pageBefore(seq + 1);
      this.#restart(events);
      this.opening = events.at(-1);
    });
  }

  #restart(events) {
    this.transcript = new Transcript();
    this.#first = events[0]?.seq ?? 1;
    this.#last = this.#first - 1;
    for (const event of events) this.#add(event);
    this.ready = true;
  }

  older() {
    this.#move(async () => {
      const first = this.#first;
      const events = await this.#pageBefore(first);
      if (first !== this.#first) return; // A flood has moved the window meanwhile.
      this.transcript.prepend(events);
      this.#first = events[0]?.seq ?? 1;
      if (this.transcript.weight <= READING || this.#reader.following) return;
      this.#last = this.transcript.dropNewest(READING);
      this.#unsubscribe();
    });
  }

  newer() {
    this.#move(async () => {
      const { events, more } = await this.#history({ after: this.#last, limit: PAGE });
      for (const event of events) this.#add(event);
      if (this.transcript.weight > READING) this.#dropOldest(READING - PAGE);
      if (!more) this.#subscribe();
    });
  }

  /** Runs the window's moves in turn. After a failure the feed stays busy, to prevent a retry loop. */
  #move(job) {
    this.#jobs++;
    this.#work = this.#work.then(job).then(
      () => {
        this.#jobs--;
        this.#reader.changed();
      },
      (error) => error.reason !== "not_found" && complain(error),
    );
  }

  #history(range) {
    return rpc.insist("session.history", { sessionId: this.#sessionId, ...range });
  }

  /** Fetches a page, back to the start of its first message, which cannot be rendered from the middle. */
  async #pageBefore(before) {
    let { events } = await this.#history({ before, limit: PAGE });
    const first = events.find(isConversation);
    let room = 4 * PART;
    // Other events also use up `room`, so that the search is bounded.
    const isOutside = (event) =>
      (isConversation(event) && event.messageId !== first.messageId) ||
      (room -= 4 + (event.content?.text?.length ?? 0)) < 0;
    while (first?.type === "message" && events[0].seq > 1) {
      const earlier = (await this.#history({ before: events[0].seq, limit: 5 * PAGE })).events;
      const edge = earlier.findLastIndex(isOutside);
      events = [...earlier.slice(edge + 1), ...events];
      if (edge >= 0 || !earlier.length) break;
    }
    return events;
  }

  #dropOldest(weight) {
    this.#first = Math.max(this.#first, this.transcript.dropOldest(weight));
  }

  #add(event) {
    // What an earlier subscription had already sent may arrive after the window has moved.
    if (event.seq !== this.#last + 1) return;
    this.#last = event.seq;
    this.transcript.add(event);
  }

  #receive(events) {
    for (const event of events) {
      if (this.live && !this.#reader.following && this.transcript.weight > READING) this.#unsubscribe();
      if (this.live) this.#add(event);
    }
    if (this.#reader.following && this.transcript.weight > 1.5 * FOLLOWING) this.#dropOldest(FOLLOWING);
    this.#reader.changed();
  }

  #subscribe() {
    if (this.#signal.aborted) return;
    this.live = true;
    rpc.call("session.subscribe", { sessionId: this.#sessionId, after: this.#last }).catch((error) => {
      // The cursor is past the end, as it is when the journal has been restored from a backup.
      if (error.reason === "invalid_params") this.latest();
      else if (!(error instanceof Disconnected) && error.reason !== "not_found") complain(error);
    });
  }

  #unsubscribe() {
    if (this.live) rpc.call("session.unsubscribe", { sessionId: this.#sessionId }).catch(() => {});
    this.live = false;
  }
}
