// Tool calls: the card in the timeline, and the details that an approval shows.

import { attachment, exactText, gradually, longText } from "./content.js";
import { fileDiff } from "./diff.js";
import { batched, fill, fold, h, objects, pick, text } from "./dom.js";
import { icon } from "./icons.js";
import { markdown } from "./markdown.js";
import { addedText } from "./transcript.js";
import { count, reveal, revealAll } from "./words.js";

const KINDS = {
  read: "file",
  edit: "edit",
  delete: "trash",
  move: "folder",
  search: "search",
  execute: "terminal",
  think: "spark",
  fetch: "globe",
};
const STATUSES = {
  pending: ["clock", "Pending"],
  in_progress: ["spinner", "Running"],
  completed: ["check", "Done"],
  failed: ["close", "Failed"],
  cancelled: ["stop", "Stopped"],
};

export const callTitle = (call) => revealAll((call.title ?? call.name ?? "Tool call").slice(0, 2000));

const isRecord = (value) => value && typeof value === "object" && !Array.isArray(value);
const hasDiff = (call) => objects(call.content).some((item) => item.type === "diff");
const hasSubagent = (call) => Boolean(call._meta?.["turnkeeper/subagent"]);
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** Shows every field of the input. A command comes first, written as a shell would take it. */
function input({ rawInput }) {
  if (!isRecord(rawInput)) return rawInput != null && exactText(rawInput);
  const { command, ...rest } = rawInput;
  const line = Array.isArray(command) ? command.map((word) => quoted(text(word))).join(" ") : text(command);
  const length = line.split("\n").length;
  const fields = gradually(Object.entries(rest), 50, "field", ([name, value]) => [
    h("dt", {}, reveal(name)),
    h("dd", {}, exactText(value, "span")),
  ]);
  return [
    length > 1 && h("p.hint", {}, `A command of ${count(length, "line")}:`),
    line && exactText(line, "pre.command"),
    fields.length > 0 && h("dl.facts.input", {}, fields),
  ];
}

/** Folds away the input, beside content that matters more. A command is never folded. */
const inputAside = (call) =>
  call.rawInput != null && !call.rawInput.command
    ? fold(".aside", [icon("chevron"), "Exact input"], () => input(call))
    : input(call);

function contents(call, showText) {
  return gradually(objects(call.content), hasSubagent(call) ? 100 : 20, "item", (item) => {
    if (item.type === "diff") return fileDiff(item);
    if (!isRecord(item.content)) return null;
    return item.content.type === "text"
      ? text(item.content.text) && showText(text(item.content.text))
      : attachment(item.content);
  });
}

function places(call) {
  const said = text(call.rawInput) + text(objects(call.content).map((item) => item.path));
  const paths = objects(call.locations)
    .map(({ path }) => text(path))
    .filter((path, n) => n > 20 || !said.includes(text([path]).slice(1, -1)));
  return paths.length > 0 && exactText(paths.join("\n"), "pre");
}

export const whatWouldRun = (call) => [
  !hasDiff(call) && input(call),
  contents(call, exactText),
  places(call),
  hasDiff(call) && inputAside(call),
];

/** Some agents put a fence around output, for editors that take it as Markdown. */
const unfenced = (output) => output.match(/^(`{3,20})\w*\n([^]*)\n\1\n?$/)?.[2] ?? output;

function body(tool) {
  const [streamed, contentFirst] = [addedText(tool), hasDiff(tool) || hasSubagent(tool)];
  const asOutput = (words) => longText(unfenced(words), "pre.output");
  const output = [
    contents(tool, hasSubagent(tool) ? markdown : asOutput),
    streamed && longText(streamed, "pre.output"),
  ]
    .flat(3)
    .filter(Boolean);
  const raw = tool.rawOutput;
  if (!output.length && raw != null)
    output.push(longText(typeof raw === "string" ? raw : JSON.stringify(raw, null, 2), "pre.output"));
  const parts = [
    !contentFirst && input(tool),
    places(tool),
    output,
    tool.preview && h("p.hint", {}, "This is the end of the output so far."),
    contentFirst && inputAside(tool),
  ]
    .flat(3)
    .filter(Boolean);
  return parts.length ? parts : [h("p.hint", {}, "The agent has given no details.")];
}

/** Whether there is something that a reader would want to see without asking. */
function worthOpening(tool) {
  const content = objects(tool.content);
  if (tool.status === "pending") return false; // If the call waits for approval, the approval shows it.
  if (hasDiff(tool) || hasSubagent(tool)) return true;
  if (content.some((item) => item.content?.type === "image")) return true;
  return (
    (tool.kind === "execute" || tool.status === "failed") &&
    (content.some((item) => item.content) || Boolean(tool.additions))
  );
}

function closedForIt({ note, execution }) {
  const outcome = execution === "never_ran" ? "It never ran." : "It may have run, in whole or in part.";
  return h("p.made-up", {}, icon("shield"), note ?? `Turnkeeper closed this call. ${outcome}`);
}

const isAtEnd = (box) => box.scrollHeight - box.clientHeight - box.scrollTop < 2;

/** Puts new parts in a body. A box of output is refilled, not replaced, so it keeps its scroll position. */
function update(inside, parts) {
  parts.forEach((part, n) => {
    const old = inside.children[n];
    if (!old) inside.append(part);
    else if (old.update && part.update) old.update(part.source);
    else if (old.isEqualNode(part)) return;
    else if (old.matches(".output") && part.matches(".output")) old.replaceChildren(...part.childNodes);
    else old.replaceWith(part);
  });
  while (inside.children.length > parts.length) inside.lastChild.remove();
}

function newCard() {
  const inside = h("div.fold-body");
  const details = h("details", {}, h("summary", { onclick: () => (card.chosen = true) }), inside);
  const card = h("div.tool", {}, details);
  const outputs = () => [...inside.querySelectorAll(".output")];
  const followOutput = batched(() => {
    for (const box of outputs()) if (!box.scrolledBack) box.scrollTop = box.scrollHeight;
  });
  card.showBody = () => {
    if (!details.open || card.shown === card.tool.last) return;
    // Each preview drops the start of the one before, so the text would move under someone who reads it.
    if (card.tool.preview && outputs().some((box) => box.scrolledBack)) return;
    card.shown = card.tool.last;
    update(inside, body(card.tool));
    if (card.tool.kind === "execute" || card.tool.preview) followOutput();
  };
  const onscroll = ({ target: box }) => {
    box.scrolledBack = !isAtEnd(box) && (box.scrolledBack || box.scrollTop < box.lastTop);
    box.lastTop = box.scrollTop;
    card.showBody();
  };
  inside.addEventListener("scroll", onscroll, { capture: true });
  details.addEventListener("toggle", card.showBody);
  return card;
}

export function toolCard(tool, card = newCard()) {
  const details = card.firstChild;
  const [mark, status] = pick(STATUSES, tool.status) ?? STATUSES.in_progress;
  if (card.firstSeq !== tool.seq) card.shown = null;
  Object.assign(card, { tool, firstSeq: tool.seq }).dataset.status = tool.status;
  fill(
    details.firstChild,
    icon(pick(KINDS, tool.kind) ?? "tool"),
    h("span.name", {}, callTitle(tool)),
    h("span.status", {}, icon(mark), status),
    icon("chevron"),
  );
  if (!card.chosen && worthOpening(tool)) details.open = true;
  card.showBody();
  if (tool.synthetic && !details.nextSibling) card.append(closedForIt(tool));
  return card;
}
