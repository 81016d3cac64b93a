// What a person has typed and not yet sent. The browser keeps it while its session exists.

import { rpc } from "./rpc.js";
import { inBrowser, inTab } from "./storage.js";
import { textBlock } from "./words.js";

/** For each part of a draft, the prefix of the name under which it is stored. */
const STORED = { text: "draft", images: "images" };
const otherTabs = new BroadcastChannel("turnkeeper.drafts");

/** A session's unsent prompt, which every tab shows alike. It dispatches "change". */
export class Draft extends EventTarget {
  #sessionId;

  constructor(sessionId, signal) {
    super();
    this.#sessionId = sessionId;
    this.text = inBrowser.get(`${STORED.text}.${sessionId}`) ?? "";
    this.images = inBrowser.get(`${STORED.images}.${sessionId}`) ?? [];
    const heard = ({ data }) => data.sessionId === sessionId && this.#take(data.parts);
    otherTabs.addEventListener("message", heard, { signal });
  }

  get prompt() {
    return [...this.images, ...(this.text.trim() ? [textBlock(this.text)] : [])];
  }

  /** `parts` has a new `text`, new `images`, or both. */
  write(parts) {
    for (const [part, value] of Object.entries(parts))
      inBrowser.set(`${STORED[part]}.${this.#sessionId}`, value.length ? value : null);
    otherTabs.postMessage({ sessionId: this.#sessionId, parts });
    this.#take(parts);
  }

  /** Puts a prompt ahead of what is there. */
  add(prompt) {
    this.write({
      text: [...prompt.map((block) => block.text), this.text].filter(Boolean).join("\n\n"),
      images: [...prompt.filter((block) => block.type === "image"), ...this.images],
    });
  }

  clear() {
    this.write({ text: "", images: [] });
  }

  #take(parts) {
    Object.assign(this, parts).dispatchEvent(new Event("change"));
  }
}

const answerName = (sessionId) => `answer.${sessionId}`;

/** Keeps what is entered in the form of an approval or a question, and restores it at the next drawing. */
export function keepAnswer(form, sessionId, requestSeq) {
  const fields = [...form.querySelectorAll("input, textarea")];
  const property = (field) => (["checkbox", "radio"].includes(field.type) ? "checked" : "value");
  const kept = inTab.get(answerName(sessionId));
  if (kept?.requestSeq === requestSeq)
    fields.forEach((field, n) => (field[property(field)] = kept.values[n]));
  const save = () => {
    const typed = fields.filter((field) => property(field) === "value" && field.value !== field.defaultValue);
    const words = typed
      .map((field) => field.value)
      .join("\n")
      .trim();
    inTab.set(answerName(sessionId), { requestSeq, words, values: fields.map((one) => one[property(one)]) });
  };
  form.addEventListener("input", save);
  return { save, forget: () => inTab.set(answerName(sessionId), null) };
}

/** Takes the words that were typed for a request that is not among the `open` ones any more, as a prompt. */
export function takeLapsedAnswer(sessionId, open) {
  const kept = inTab.get(answerName(sessionId));
  if (!kept || open.some(({ seq }) => seq === kept.requestSeq)) return [];
  inTab.set(answerName(sessionId), null);
  return kept.words ? [textBlock(kept.words)] : [];
}

function forget(sessionId) {
  for (const prefix of Object.values(STORED)) inBrowser.set(`${prefix}.${sessionId}`, null);
}

/**
 * Drops the drafts of sessions that were deleted while no page was connected.
 * It asks about each session, because the list leaves out archived ones.
 */
function forgetOrphans() {
  const stored = inBrowser.names().map((name) => name.split("."));
  const drafts = stored.filter(([prefix]) => Object.values(STORED).includes(prefix));
  for (const sessionId of new Set(drafts.map(([, id]) => id)))
    rpc.call("session.get", { sessionId }).catch(({ reason }) => reason === "not_found" && forget(sessionId));
}

rpc.on("open", forgetOrphans);
rpc.on("session.changed", ({ sessionId, deleted }) => deleted && forget(sessionId));
