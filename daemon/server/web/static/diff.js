// Changes to files, line by line. A row is a sign ("+", "-", " ", or "@" for a gap) and a line.

import { exactText, gradually } from "./content.js";
import { h, text } from "./dom.js";
import { count, revealAll } from "./words.js";

const CONTEXT = 3;
const ROWS = 300;
/** Past this many pairs of lines, the changed stretch is shown as removed and then added. */
const PAIRS = 1_000_000;

const lines = (source) => (source ? source.replace(/\n$/, "").split("\n") : []);
const signed = (sign, list) => list.map((line) => [sign, line]);

/** Aligns two lists of lines by their longest common subsequence. */
function align(old, now) {
  if (old.length * now.length > PAIRS) return [...signed("-", old), ...signed("+", now)];
  const width = now.length + 1;
  const common = new Uint16Array((old.length + 1) * width);
  for (let i = old.length; i--;) {
    for (let j = now.length; j--;) {
      const at = i * width + j;
      common[at] =
        old[i] === now[j] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
    }
  }
  const rows = [];
  for (let i = 0, j = 0; i < old.length || j < now.length;) {
    if (old[i] === now[j]) (rows.push([" ", old[i++]]), j++);
    else if (i < old.length && (j === now.length || common[(i + 1) * width + j] >= common[i * width + j + 1]))
      rows.push(["-", old[i++]]);
    else rows.push(["+", now[j++]]);
  }
  return rows;
}

function compare(oldText, newText) {
  const [old, now] = [lines(text(oldText)), lines(text(newText))];
  const shortest = Math.min(old.length, now.length);
  let [head, tail] = [0, 0];
  while (head < shortest && old[head] === now[head]) head++;
  while (head + tail < shortest && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const middle = align(old.slice(head, old.length - tail), now.slice(head, now.length - tail));
  return [...signed(" ", old.slice(0, head)), ...middle, ...signed(" ", old.slice(old.length - tail))];
}

function withGaps(rows) {
  const near = (n) => rows.slice(Math.max(0, n - CONTEXT), n + CONTEXT + 1).some(([sign]) => sign !== " ");
  const shown = [];
  let skipped = 0;
  rows.forEach((row, n) => {
    if (!near(n)) return skipped++;
    if (skipped) shown.push(["@", count(skipped, "unchanged line")]);
    skipped = 0;
    shown.push(row);
  });
  return shown;
}

const ELEMENTS = { "+": "ins.line", "-": "del.line", " ": "span.line", "@": "span.line.gap" };

function drawRows(rows) {
  // Line endings are marked only where they differ, or a changed ending would look like no change.
  const isCrlf = ([, line]) => line.endsWith("\r");
  const mixed = rows.some((row) => row[0] !== "@" && !isCrlf(row));
  const draw = (row) =>
    exactText(row[1].replace(/\r$/, ""), ELEMENTS[row[0]] + (mixed && isCrlf(row) ? ".crlf" : ""));
  return h("pre", { tabindex: 0 }, gradually(rows, ROWS, "line", draw));
}

export const diffHead = (name, added, removed, tags = []) =>
  h(
    "div.diff-head",
    {},
    h("span.file", {}, revealAll(name)),
    tags.map((tag) => h("span.tag", {}, tag)),
    added + removed > 0 && [h("span.added", {}, `+${added}`), h("span.removed", {}, `−${removed}`)],
  );

/** Draws ACP's `diff` content. */
export function fileDiff({ path, oldText, newText }) {
  const rows = withGaps(compare(oldText, newText));
  const total = (wanted) => rows.filter(([sign]) => sign === wanted).length;
  return h("div.diff", {}, diffHead(path, total("+"), total("-")), rows.length > 0 && drawRows(rows));
}

/** Draws the hunks of `session.changes`. */
export const drawHunks = (hunks) =>
  drawRows(
    hunks.flatMap(({ newStart, heading, lines }) => [
      ...(newStart > 1 ? [["@", `Line ${newStart}${heading && ` · ${heading}`}`]] : []),
      ...lines.map((line) => (line[0] === "\\" ? ["@", "No newline at the end"] : [line[0], line.slice(1)])),
    ]),
  );
