// How things are named and numbers are written.

import { pick, text } from "./dom.js";

const STATES = {
  starting: "Starting",
  idle: "Idle",
  running: "Working",
  waiting: "Needs you",
  cancelling: "Stopping",
  suspended: "Suspended",
  stuck: "Stuck",
  archived: "Archived",
};

export const APPROVALS = {
  ask: "Ask me",
  reads: "Allow reading",
  edits: "Allow reading and editing",
  all: "Allow everything",
  none: "Refuse everything",
};

export const stateName = (state) => pick(STATES, state) ?? state;

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const basename = (path) => path.split("/").findLast(Boolean) ?? path;

/** The project that a session works on. A worktree's own folder has a name that says little. */
export const folderOf = ({ worktree, cwd }) => reveal(basename(worktree?.repository ?? cwd));

export const titleOf = (session) =>
  reveal(
    session.title?.slice(0, 300).trim() || session.worktree?.name || session.opening || basename(session.cwd),
  );

export function memory(session) {
  const bytes = session.process?.memory;
  return !bytes ? "" : bytes < 1e9 ? `${Math.round(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`;
}

export const money = ({ amount, currency }) =>
  currency === "USD" ? `$${amount.toFixed(2)}` : `${amount.toFixed(2)} ${text(currency).slice(0, 8)}`.trim();

const compact = new Intl.NumberFormat("en", { notation: "compact" });

/** Formats what the agent has reported: how full its context is, or else its tokens, and the cost. */
export function usage(session) {
  const { used, size, cost, inputTokens, outputTokens } = session.usage ?? {};
  const tokens = used ?? (inputTokens ?? 0) + (outputTokens ?? 0);
  const fill =
    used != null && size > 0
      ? `${Math.round((100 * used) / size)}% context`
      : tokens > 0 && `${compact.format(tokens)} tokens`;
  return [fill, typeof cost?.amount === "number" && money(cost)].filter(Boolean).join(" · ");
}

/** A job's nth turn and its last possible one, by their numbers in the session, which Undo shows too. */
export const turnOf = (n, { maxTurns, otherTurns = 0 }) => `${n + otherTurns} of ${maxTurns + otherTurns}`;

export function duration(seconds) {
  const whole = Math.round(seconds);
  if (whole < 60) return `${seconds < 10 ? Math.max(seconds, 0.1).toFixed(1) : whole} s`;
  const minutes = Math.floor(whole / 60);
  const parts =
    minutes < 60
      ? [`${minutes} min`, `${whole % 60} s`]
      : [`${Math.floor(minutes / 60)} h`, `${minutes % 60} min`];
  return parts.filter((part) => !part.startsWith("0")).join(" ");
}

const TODAY = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const EARLIER = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function moment(seconds) {
  const date = new Date(seconds * 1000);
  return (date.toDateString() === new Date().toDateString() ? TODAY : EARLIER).format(date);
}

const UNSEEN =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]|\r(?!\n)/gu;

/**
 * Characters that are harmless in prose but misleading in a command: after one, `#` starts no comment.
 * The joiners and selectors inside an emoji are exempt.
 */
const MISLEADING =
  /(?! )[\p{Zs}\u2800]|(?<!\p{Extended_Pictographic}\ufe0f?)\p{Default_Ignorable_Code_Point}|(?<=\\)\r/gu;

const spelled = (mark) => `⟨U+${mark.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;

/** Spells out the characters that could hide or reorder a text. */
export const reveal = (value) => text(value).replace(UNSEEN, spelled);

/** Like `reveal`, and also spells out the characters that could make a command look like another. */
export const revealAll = (value) => reveal(value).replace(MISLEADING, spelled);

export const textBlock = (words) => ({ type: "text", text: words });

/** One line of a prompt, for lists. */
export const gist = (prompt) =>
  prompt.map((block) => (block.type === "text" ? block.text.slice(0, 300) : `[${block.type}]`)).join(" ");
