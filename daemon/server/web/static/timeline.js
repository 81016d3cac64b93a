// Shows a feed, and keeps the reader's place in it: at the end, or on the entry that they are reading.

import { batched, fill, h, keyedList } from "./dom.js";
import { drawEntry } from "./entries.js";
import { Feed } from "./feed.js";
import { icon } from "./icons.js";

/** Within this many pixels of either end, the next page is fetched. */
const NEAR = 600;
const ACTIVITY = { starting: "Starting the agent…", running: "Working…" };

export class Timeline {
  following = true;
  #session = null;
  #anchor = null;
  /** The search hit that is held in view, until the reader moves. */
  #hit;
  #top = 0;
  #height = 0;
  #restUntil = 0;
  #entries = h("div.entries");
  #earlier = h("p.paging", { hidden: true }, "Loading earlier events…");
  #activity = h("p.activity", { hidden: true }, icon("spinner"), h("span"));
  #empty = h(
    "div.empty",
    { hidden: true },
    h("h2", {}, "Ready when you are"),
    h("p", {}, "Say what you want done. You can leave at any time: the work goes on without this page."),
  );
  #content = h("div.column", {}, this.#earlier, this.#entries, this.#activity);
  /** Holds the content's last height. Else content that shrinks for a moment would look like a scroll up. */
  #strut = h("div.strut");
  #scroller = h(
    "section.scroller",
    { tabindex: 0, "aria-label": "Conversation", onscroll: () => this.#scrolled() },
    this.#content,
    this.#strut,
    this.#empty,
  );
  #jump = h(
    "button.jump",
    { hidden: true, onclick: () => (this.jumpToLatest(), this.#scroller.focus()) },
    icon("down"),
    "Latest",
  );
  element = h("div.timeline", {}, this.#scroller, this.#jump);

  #showEntries = keyedList(this.#entries, {
    key: (entry) => entry.key,
    version: (entry) =>
      [entry.seq, entry.last, entry.lead?.length, entry.passedOn, this.#isCurrent(entry)].join(),
    draw: (entry, node) =>
      drawEntry(entry, node, {
        sessionId: this.sessionId,
        transcript: this.feed.transcript,
        current: this.#isCurrent(entry),
      }),
  });

  changed = batched(() => {
    // However fast events come, painting takes at most a third of the time.
    if (performance.now() < this.#restUntil) return this.changed();
    const began = performance.now();
    this.#paint();
    this.#restUntil = performance.now() + 2 * (performance.now() - began);
  });

  constructor(sessionId, signal, hit) {
    this.sessionId = sessionId;
    [this.#hit, this.following] = [hit, !hit];
    this.feed = new Feed(sessionId, this, signal, hit?.seq);
    const observer = new ResizeObserver(() => this.#keepPlace());
    observer.observe(this.#content);
    observer.observe(this.#scroller);
    signal.addEventListener("abort", () => observer.disconnect());
    // Rendered Markdown replaces the text that was marked.
    if (hit)
      new MutationObserver(() => this.#hit && this.changed()).observe(this.#entries, {
        childList: true,
        subtree: true,
      });
    // What a reader unfolds should open downwards from where they clicked, even at the end.
    this.#entries.addEventListener(
      "click",
      ({ target }) => {
        if (!target.closest("summary, button.more")) return;
        [this.following, this.#hit] = [false, null];
        this.#holdOn(target.closest(".entries > *"));
        setTimeout(() => this.#noteReader(), 100);
      },
      { capture: true },
    );
  }

  show(session) {
    this.#session = session;
    this.changed();
  }

  jumpToLatest() {
    [this.following, this.#hit] = [true, null];
    this.#top = this.#scroller.scrollTop;
    if (!this.feed.live) this.feed.latest();
    this.changed();
  }

  #isCurrent(entry) {
    return entry.what === "turn.cancelling" && entry.turnId === this.#session?.turn?.turnId;
  }

  #paint() {
    if (!this.#scroller.isConnected) return;
    this.#scrolled();
    const { transcript, ready, live, hasOlder } = this.feed;
    this.#showEntries(transcript.entries);
    const activity = live && ACTIVITY[this.#session?.state];
    this.#activity.hidden = !activity;
    if (activity) fill(this.#activity.lastChild, activity);
    this.#earlier.hidden = !hasOlder;
    this.#empty.hidden =
      !ready || hasOlder || transcript.entries.length > 0 || this.#session?.state === "archived";
    this.#keepPlace();
  }

  get #gap() {
    return this.#height - this.#scroller.clientHeight - this.#scroller.scrollTop;
  }

  #scrolled() {
    if (Math.abs(this.#scroller.scrollTop - this.#top) >= 1) this.#noteReader();
  }

  #noteReader() {
    this.#hit = null;
    // Any scroll upwards stops following the end, or each new chunk would pull a slow scroll back.
    const up = this.#scroller.scrollTop < this.#top && this.#gap >= 2;
    this.#top = this.#scroller.scrollTop;
    this.following = !up && (this.following || (this.feed.live && this.#gap < 24));
    // Anchor on an entry that begins in view: an older page may be merged into the one cut off at the top.
    const nodes = [...this.#entries.children];
    this.#holdOn(nodes.find((node, n) => n > 0 && node.offsetTop >= this.#top) ?? nodes.at(-1));
    this.#fetchIfNear();
  }

  #holdOn(node) {
    this.#anchor = node && { key: node.dataset.key, offset: node.offsetTop - this.#scroller.scrollTop };
  }

  /** Returns the scroll position that has the hit a third of the way down, once it is loaded. */
  #placeOfHit() {
    const { feed } = this;
    const place = this.#hit.mark(feed, this.#entries);
    const view = this.#scroller.getBoundingClientRect();
    if (place) return this.#scroller.scrollTop + place.top - view.top - view.height / 3;
    if (!feed.busy && !feed.live) feed.newer();
    return this.#top;
  }

  #keepPlace() {
    this.#scrolled();
    this.#height = this.#content.offsetHeight;
    this.#strut.style.height = `${this.#height}px`;
    // Find the anchor by key, since an entry's node may have been replaced.
    const node =
      !this.following && [...this.#entries.children].find(({ dataset }) => dataset.key === this.#anchor?.key);
    const wanted = this.following
      ? this.#scroller.scrollHeight
      : this.#hit
        ? this.#placeOfHit()
        : node
          ? node.offsetTop - this.#anchor.offset
          : this.#top;
    if (Math.abs(wanted - this.#scroller.scrollTop) >= 1) this.#scroller.scrollTop = wanted;
    this.#top = this.#scroller.scrollTop;
    this.#fetchIfNear();
  }

  #fetchIfNear() {
    const { feed } = this;
    this.#jump.hidden = this.following || (feed.live && this.#gap < 200);
    if (feed.busy || !this.#scroller.clientHeight) return;
    if (feed.hasOlder && this.#top < NEAR) feed.older();
    else if (!feed.live && this.#gap < NEAR) feed.newer();
  }
}
