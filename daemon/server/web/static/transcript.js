// Folds events into the entries that a person reads, with no knowledge of the page or the connection.
//
// An entry is placed by its first event (`seq`), and `last` is its latest event. An entry can itself be
// merged into another, which is how a page of older events is put in front.

import { text } from "./dom.js";
import { cut } from "./sections.js";
import { textBlock } from "./words.js";

/** A message goes on in a new entry after this many characters, so that no entry is slow to lay out. */
export const PART = 64 * 1024;

/** The kind and the key of the entry that an event belongs to, if it is shown at all. */
function place(event) {
  switch (event.type) {
    case "tool":
      return ["tool", event.toolId];
    case "approval.requested":
    case "approval.resolved":
      return ["approval", event.approvalId];
    case "question.asked":
    case "question.resolved":
      return ["question", event.questionId];
    case "plan":
      return ["plan", `${event.turnId}/${event.planId}`];
    case "compaction":
      return ["compaction", `${event.turnId}/${event.compactionId}`];
    case "subagent":
      return ["subagent", event.turnId];
    case "landing.started":
    case "landing.ended":
      return ["landing", event.landingId];
    case "turn.started":
      return ["prompt", event.turnId];
    case "process.started":
      return event.context === "new" ? null : [event.type, event.seq];
    case "message":
    case "notice":
    case "job.started":
    case "job.continued":
    case "job.checked":
    case "job.paused":
    case "job.ended":
    case "turn.steered":
    case "turn.cancelling":
    case "turn.ended":
    case "process.exited":
    case "sandbox.refused":
      return [event.type, event.seq];
    default:
      return null;
  }
}

/** The entries that end a message. It goes on past any other, such as a plan or a dropped prompt. */
const CONVERSATION = ["prompt", "message", "tool", "approval", "question"];

export const isConversation = (event) => CONVERSATION.includes(place(event)?.[0]);

/**
 * The blocks that a message's entry shows. Where a long message goes on in another entry, the Markdown that
 * is unfinished moves with it: the last `passedOn` characters of one entry are the `lead` of the next.
 */
export function shownBlocks({ blocks, lead, passedOn }) {
  const shown = lead ? blocks.with(0, textBlock(lead + blocks[0].text)) : blocks;
  return passedOn ? shown.with(-1, textBlock(shown.at(-1).text.slice(0, -passedOn))) : shown;
}

function passOn(earlier, later) {
  [earlier.passedOn, later.lead] = [0, ""];
  const last = shownBlocks(earlier).at(-1);
  if (last.type !== "text" || later.blocks[0].type !== "text") return;
  const { end, rest } = cut(last.text);
  [earlier.passedOn, later.lead] = [last.text.length - end, rest];
}

/** The text that an entry's events have added, in their order. */
export const addedText = ({ additions }) =>
  [...(additions ?? [])]
    .sort(([a], [b]) => a - b)
    .map(([, part]) => part)
    .join("");

/** The text that an event appends to its entry. All of an event's other fields replace the entry's. */
function addition({ type, _meta, content, update }) {
  if (type === "tool") return (_meta?.terminal_output_delta ?? _meta?.terminal_output)?.data;
  if (type === "compaction") return content?.text;
  if (type === "subagent") return update.content?.text ?? `\n${text(update)}\n`;
}

/** Whether a starting agent only says `old` again, as it does with its config's warnings or in a replay. */
const repeats = (entry, old) =>
  old.what === "notice" && old.title === entry.title && old.description === entry.description;
const mayRepeat = ({ what, atStart, code }) => what === "notice" && atStart && (!code || code === "setting");

const weigh = (entry) => 1 + (entry.size ?? 0) / 2000;

export class Transcript {
  entries = [];
  /** Roughly, the cost of showing the transcript: one for each entry, and more for long entries. */
  weight = 0;
  #byKey = new Map();
  #queued = new Map();
  /** Whether the agent's process has yet to say anything or to end a turn. */
  #waking = true;

  find(kind, id) {
    return this.#byKey.get(`${kind}:${id}`);
  }

  add(event) {
    if (event.type === "turn.queued") this.#queued.set(event.turnId, event);
    const [kind, id] = place(event) ?? [];
    if (!kind) return;
    // A landing's own entry is about to say the same.
    if (event.code === "landed" && this.entries.some(({ what, outcome }) => what === "landing" && !outcome))
      return;
    if (["message", "tool", "turn.ended"].includes(kind)) this.#waking = false;
    if (kind === "process.exited") this.#waking = true;
    const entry = { ...event, what: kind, key: `${kind}:${id}`, last: event.seq };
    entry.atStart = this.#waking;
    const added = addition(event);
    if (added) entry.additions = new Map([[event.seq, text(added)]]);
    if (kind === "prompt" || kind === "turn.ended") entry.sent = this.#queued.get(event.turnId);
    if (kind === "turn.steered") entry.sent = event;
    if (kind === "turn.ended") this.#queued.delete(event.turnId);
    if (kind === "plan") entry.removed ??= false;
    if (kind === "message")
      Object.assign(entry, {
        blocks: [event.content],
        size: event.content.type === "text" ? event.content.text.length : 2000,
      });
    this.#merge(entry);
  }

  #merge(entry) {
    const old = this.#byKey.get(entry.key);
    if (old) {
      const additions = old.additions ?? entry.additions;
      for (const [seq, added] of entry.additions ?? []) additions.set(seq, added);
      if (entry.last > old.last)
        Object.assign(old, entry, { seq: Math.min(old.seq, entry.seq), time: old.time });
      old.additions = additions;
      return;
    }
    if (mayRepeat(entry) && this.entries.some((other) => repeats(entry, other))) return;
    const tail = entry.what === "message" && this.entries.findLast(({ what }) => CONVERSATION.includes(what));
    if (tail?.what === "message" && this.#goesOnAfterSteering(tail, entry)) tail.messageId = entry.messageId;
    if (tail?.what === "message" && tail.messageId === entry.messageId) {
      if (entry.last <= tail.last) return; // The window's end was cut inside this message.
      if (tail.size < PART) return this.#extend(tail, entry);
      passOn(tail, entry);
    }
    this.entries.push(entry);
    this.#byKey.set(entry.key, entry);
    this.weight += weigh(entry);
  }

  /** Steering ends the message of an agent that names none. But an open code block shows that it goes on. */
  #goesOnAfterSteering(message, { messageId, role, turnId }) {
    if (messageId === message.messageId || role !== message.role || turnId !== message.turnId) return false;
    return (
      this.entries.some(({ splitMessageId }) => splitMessageId === message.messageId) &&
      cut(shownBlocks(message).at(-1).text ?? "").fenced
    );
  }

  #extend(message, { blocks, size, last }) {
    for (const block of blocks) {
      const end = message.blocks.at(-1);
      if (end.type === "text" && block.type === "text")
        message.blocks.splice(-1, 1, textBlock(end.text + block.text));
      else message.blocks.push(block);
    }
    message.last = last;
    message.size += size;
    this.weight += size / 2000;
  }

  #keep(entries) {
    this.entries = entries;
    this.#byKey = new Map(entries.map((entry) => [entry.key, entry]));
    this.weight = entries.reduce((sum, entry) => sum + weigh(entry), 0);
  }

  prepend(events) {
    const older = new Transcript();
    for (const event of events) older.add(event);
    for (const entry of this.entries) older.#merge(entry);
    this.#keep(older.entries.sort((a, b) => a.seq - b.seq));
  }

  /** Keeps about `weight` of the newest entries, and returns the seq from which it is complete. */
  dropOldest(weight) {
    let { seq } = this.entries.findLast((entry) => (weight -= weigh(entry)) < 0);
    // Never cut inside a message: paging back would add its start a second time.
    seq = this.entries.find((one) => one.what === "message" && one.seq < seq && one.last > seq)?.seq ?? seq;
    // Keep an entry that began before the cut and changed after it: paging back would miss the change.
    this.#keep(this.entries.filter((entry) => entry.last >= seq));
    return seq;
  }

  /** Keeps about `weight` of the oldest entries, and returns the seq up to which it is complete. */
  dropNewest(weight) {
    const { seq } = this.entries.find((entry) => (weight -= weigh(entry)) < 0);
    this.#keep(this.entries.filter((entry) => entry.seq < seq));
    return seq - 1;
  }
}
