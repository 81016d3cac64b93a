// A search hit in a conversation: finds its entry, and marks its words there.

/** The entry that shows an event. A prompt's is that of its turn, which may begin much later. */
function entryOf(event, { entries }) {
  if (event.toolId) return entries.find(({ what, toolId }) => what === "tool" && toolId === event.toolId);
  if (event.type === "turn.queued") return entries.find(({ turnId }) => turnId === event.turnId);
  // The first events of a session are not shown, so a link to its start leads to the next entry.
  const holder = entries.findLast(({ seq, last }) => seq <= event.seq && event.seq <= last);
  return holder ?? entries.find(({ seq }) => seq > event.seq);
}

/** For each text in the node, the places where `pattern` matches. The text with most of the words is first. */
function matchesIn(node, pattern) {
  const found = [];
  for (const walker = document.createTreeWalker(node, NodeFilter.SHOW_TEXT); walker.nextNode();) {
    const ranges = [...walker.currentNode.data.matchAll(pattern)].map(({ 0: word, index }) => {
      const range = new Range();
      range.setStart(walker.currentNode, index);
      range.setEnd(walker.currentNode, index + word.length);
      return range;
    });
    found.push({ ranges, words: new Set(ranges.map((range) => `${range}`.toLowerCase())).size });
  }
  return found.sort((a, b) => b.words - a.words).flatMap(({ ranges }) => ranges);
}

export class Hit {
  #pattern;

  constructor(seq, words) {
    this.seq = seq;
    // Only letters and digits are kept, so nothing in the pattern is special.
    const parts = words.match(/[\p{L}\p{N}]+/gu) ?? ["$^"];
    this.#pattern = new RegExp(`(?<![\\p{L}\\p{N}])(?:${parts.join("|")})`, "giu");
  }

  /** Marks the hit among the drawn entries, and returns its place in the window, if it has been loaded. */
  mark({ opening, transcript }, container) {
    const key = opening && entryOf(opening, transcript)?.key;
    const node = key && [...container.children].find(({ dataset }) => dataset.key === key);
    if (!node) return null;
    if (!node.classList.contains("found")) node.querySelector("details")?.setAttribute("open", "");
    node.classList.add("found");
    const ranges = matchesIn(node, this.#pattern).slice(0, 1000);
    CSS.highlights?.set("hit", new Highlight(...ranges));
    return (ranges.find((range) => range.getClientRects().length) ?? node).getBoundingClientRect();
  }
}
