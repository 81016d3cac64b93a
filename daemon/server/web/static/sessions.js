// Every session, as the daemon last described it. The store dispatches "change".

import { complain } from "./controls.js";
import { Disconnected, rpc } from "./rpc.js";
import { groupOf } from "./status.js";

const MEASURE_EVERY = 5000;

export const linkTo = (session) => `#session=${encodeURIComponent(session.sessionId)}`;

class Sessions extends EventTarget {
  loaded = false;
  #known = new Map();
  /** For each session: the fields that this page has added, which outlast the daemon's descriptions. */
  #annotations = new Map();
  #archivedCount = 0;
  #withArchived = false;
  /** For each listing under way: the sessions that have changed since it began, whose rows are stale. */
  #overtaken = new Set();

  constructor() {
    super();
    rpc.on("open", () => this.#load());
    rpc.on("session.changed", (session) => this.#take(session));
    setInterval(() => document.hidden || this.#measure().catch(() => {}), MEASURE_EVERY);
  }

  /** Calls `listener` now, and at each change. */
  watch(listener, signal) {
    this.addEventListener("change", listener, { signal });
    listener();
  }

  get(id) {
    return this.#known.get(id);
  }

  /** Lists the sessions: first those that need a person, and the newest first within each group. */
  all() {
    return [...this.#known.values()].sort((a, b) => groupOf(a) - groupOf(b) || b.created - a.created);
  }

  get hasArchived() {
    return this.#archivedCount > 0 || this.all().some(({ state }) => state === "archived");
  }

  /** Takes pairs of a session's id and the fields to add to it. */
  annotate(pairs) {
    for (const [id, fields] of pairs) this.#annotations.set(id, { ...this.#annotations.get(id), ...fields });
    this.#changed();
  }

  /** Fetches a session if it is not in the list, as an archived session may not be. */
  async find(sessionId) {
    const session = this.get(sessionId) ?? (await rpc.insist("session.get", { sessionId }));
    if (!this.get(sessionId)) this.#take(session);
  }

  includeArchived() {
    if (!this.#withArchived) this.#load((this.#withArchived = true));
  }

  #take(session) {
    const [id, old] = [session.sessionId, this.get(session.sessionId)?.process];
    for (const ids of this.#overtaken) ids.add(id);
    if (session.process && session.process.pid === old?.pid) session.process.memory ??= old.memory;
    if (session.deleted) this.#known.delete(id);
    else this.#known.set(id, session);
    this.#changed();
    if (session.deleted && this.#archivedCount)
      this.#countArchived().then(
        () => this.#changed(),
        () => {},
      );
    if (session.process?.state === "ready" && old?.state !== "ready") this.#measure().catch(() => {});
  }

  #changed() {
    for (const [id, fields] of this.#annotations) Object.assign(this.get(id) ?? {}, fields);
    this.dispatchEvent(new Event("change"));
  }

  async #countArchived() {
    this.#archivedCount = (await rpc.call("session.count")).states.archived ?? 0;
  }

  async #load(archived = this.#withArchived) {
    const overtaken = new Set();
    this.#overtaken.add(overtaken);
    try {
      await Promise.all([rpc.call("session.watch"), this.#countArchived()]);
      const listed = new Map();
      for (let page = {}; page.cursor !== null;) {
        page = await rpc.call("session.list", { archived, cursor: page.cursor, limit: 1000 });
        for (const session of page.sessions) listed.set(session.sessionId, session);
      }
      for (const [id, { state }] of this.#known) {
        if (!overtaken.has(id) && (archived || state !== "archived")) this.#known.delete(id);
      }
      for (const [id, session] of listed) if (!overtaken.has(id)) this.#known.set(id, session);
      this.loaded = true;
      this.#changed();
    } catch (error) {
      if (!(error instanceof Disconnected)) complain(error);
    } finally {
      this.#overtaken.delete(overtaken);
    }
  }

  /** Polls memory, which `session.changed` lacks. Asking by state skips sessions with no process. */
  async #measure() {
    const awake = this.all().filter((session) => session.process);
    for (const state of new Set(awake.map((session) => session.state))) {
      for (const { sessionId, process } of (await rpc.call("session.list", { state })).sessions) {
        const known = this.get(sessionId)?.process;
        if (known && known.pid === process?.pid) known.memory = process.memory;
      }
      this.dispatchEvent(new Event("change"));
    }
  }
}

export const sessions = new Sessions();
