// Cuts a long Markdown text into sections that can each be rendered alone.

/** The longest section. The daemon renders at most 128 Ki characters at once. */
const LONGEST = 96 * 1024;
/** How far a cut may move back to fall between two blocks or, failing that, between two lines. */
const LEEWAY = 16 * 1024;
const FENCE = /^\s*(`{3,}(?=[^`]*$)|~{3,})/;
const TABLE_RULE = /^(?=.*\|)[\s|:]*-[\s|:-]*$/;

/**
 * Finds a good place to cut before `limit`. Returns its index as `end`, and as `rest` the text after it.
 * If the cut is inside a code block or a table, `rest` opens that again. `fenced` says whether a code block
 * is still open at `limit`.
 */
export function cut(source, limit = source.length) {
  let [index, previous, fence, opening] = [0, "", null, ""];
  let [betweenBlocks, betweenLines] = [null, null];
  for (const line of source.slice(0, limit).split("\n")) {
    if (limit - index <= LEEWAY) {
      betweenLines = [index, opening];
      if (!fence && !previous.trim() && /^\S/.test(line)) betweenBlocks = [index, ""];
    }
    const short = line.length < 1000 ? line : "";
    const marks = short.match(FENCE)?.[1];
    if (fence) {
      if (marks?.startsWith(fence) && marks === line.trim()) [fence, opening] = [null, ""];
    } else if (marks) [fence, opening] = [marks, `${line.trim()}\n`];
    else if (!line.trim()) opening = "";
    else if (previous.length < LEEWAY && TABLE_RULE.test(short)) opening = `${previous}\n${line}\n`;
    [index, previous] = [index + line.length + 1, line];
  }
  // A cut inside a line must not fall between the two halves of a surrogate pair.
  const insideLine = [source.codePointAt(limit - 1) > 0xffff ? limit - 1 : limit, opening];
  const [end, reopened] = betweenBlocks ?? betweenLines ?? insideLine;
  return { end, rest: reopened + source.slice(end), fenced: Boolean(fence) };
}

export function sections(source) {
  const found = [];
  while (source.length > LONGEST) {
    const { end, rest } = cut(source, LONGEST);
    found.push(source.slice(0, end));
    source = rest;
  }
  return [...found, source];
}
