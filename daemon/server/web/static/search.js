// Searching what was said and done in every session. Each hit is a link to its place in a conversation.

import { fill, h, pick, withCode } from "./dom.js";
import { rpc } from "./rpc.js";
import { linkTo, sessions } from "./sessions.js";
import { moment, reveal, titleOf } from "./words.js";

/** How long typing must pause before a search, and before asking again while the index catches up. */
const PAUSE = 200;
const RETRY = 2000;
/** The daemon's limits on the hits of one session: among others, and when searched alone. */
const [HITS_A_SESSION, MOST_HITS] = [3, 500];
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
  /** `only` is the id of the one session that is being searched, if the user has asked for all of its hits. */
  let wanted, only, timer;
  /** The titles that the sessions of the hits had when they were found, by id. */
  let titles = new Map();

  const narrowing = (label, sessionId) =>
    h("button.quiet", { onclick: () => ((only = sessionId), later(0)) }, label);

  const drawSession = ([sessionId, hits]) => [
    hits.map(drawHit),
    !only && hits.length >= HITS_A_SESSION && narrowing("All hits in this session", sessionId),
  ];

  async function search(query, sessionId) {
    const isStale = () => query !== wanted || sessionId !== only;
    try {
      const found = await rpc.insist("session.search", { query, sessionId, limit: sessionId && MOST_HITS });
      if (isStale()) return;
      titles = new Map(found.hits.map((hit) => [hit.sessionId, hit.title]));
      const bySession = [...Map.groupBy(found.hits, (hit) => hit.sessionId)];
      fill(list, only && narrowing("Back to all sessions"), bySession.map(drawSession));
      fill(note, remark(found));
      if (!found.complete) later(RETRY);
    } catch (error) {
      if (!isStale()) (fill(list), fill(note, withCode(error.message)));
    }
  }

  rpc.on("session.changed", ({ sessionId, title, deleted }) => {
    if (deleted && sessionId === only) only = undefined;
    if (titles.has(sessionId) && (deleted || title !== titles.get(sessionId))) later(0);
  });

  function later(delay) {
    clearTimeout(timer);
    if (wanted) timer = setTimeout(search, delay, wanted, only);
  }

  function show(query) {
    [wanted, only] = [query.trim(), undefined];
    if (element.hidden) (fill(list), fill(note, "Searching…"));
    element.hidden = !wanted;
    later(PAUSE);
  }
  return { element, show };
}
