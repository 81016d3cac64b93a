// Searching what was said and done in every session. Each hit is a link to its place in a conversation.

import { fill, h, pick } from "./dom.js";
import { rpc } from "./rpc.js";
import { linkTo, sessions } from "./sessions.js";
import { moment, reveal, titleOf } from "./words.js";

/** How long typing must pause before a search, and before asking again while the index catches up. */
const PAUSE = 200;
const RETRY = 2000;
const KINDS = { title: "Title", prompt: "Prompt", answer: "Answer", tool: "Tool call" };

function drawHit(hit) {
  const words = [...new Set(hit.parts.filter((_, n) => n % 2))].join(" ");
  const place = hit.seq ? `&${new URLSearchParams({ seq: hit.seq, words })}` : "";
  return h(
    "a.hit",
    { href: linkTo(hit) + place },
    h("span.name", {}, titleOf(sessions.get(hit.sessionId) ?? hit)),
    h(
      "span.snippet",
      {},
      hit.parts.map((part, n) => (n % 2 ? h("mark", {}, reveal(part)) : reveal(part))),
    ),
    h("span.detail", {}, `${pick(KINDS, hit.kind) ?? hit.kind} · ${moment(hit.time)}`),
  );
}

function remark({ hits, more, complete }) {
  if (!complete) return "Older sessions are still being indexed…";
  return more ? "There are more. Add a word to narrow the search." : !hits.length && "Nothing was found.";
}

export function searchResults() {
  const [list, note] = [h("div"), h("p.hint", { role: "status" })];
  const element = h("div.rows.hits", { hidden: true }, h("h2", {}, "In conversations"), list, note);
  let wanted, timer;

  async function search(query) {
    try {
      const found = await rpc.insist("session.search", { query });
      if (query !== wanted) return;
      fill(list, found.hits.map(drawHit));
      fill(note, remark(found));
      if (!found.complete) later(RETRY);
    } catch (error) {
      if (query === wanted) (fill(list), fill(note, error.message));
    }
  }

  function later(delay) {
    clearTimeout(timer);
    if (wanted) timer = setTimeout(search, delay, wanted);
  }

  function show(query) {
    wanted = query.trim();
    if (element.hidden) (fill(list), fill(note, "Searching…"));
    element.hidden = !wanted;
    later(PAUSE);
  }
  return { element, show };
}
