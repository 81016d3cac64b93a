// Draws one entry of a transcript. A node that a reader may have unfolded or selected is updated in place.

import { withName } from "./children.js";
import { attachment, gradually, promptBlocks } from "./content.js";
import { fill, h, objects, pick, text } from "./dom.js";
import { icon } from "./icons.js";
import { markdown } from "./markdown.js";
import { NOTES, note } from "./notes.js";
import { rpc } from "./rpc.js";
import { sections } from "./sections.js";
import { sessions } from "./sessions.js";
import { toolCard } from "./tools.js";
import { PART, shownBlocks } from "./transcript.js";
import { moment, titleOf } from "./words.js";

/** A prompt from before authors were recorded may be anyone's, if it has a key. */
function authorOf({ author, jobId, key }) {
  if (!author) return key ? "A prompt" : "You";
  if (author.kind === "job") return "Turnkeeper, for the job";
  if (author.kind === "child") return "A child's result";
  if (author.kind !== "agent") return jobId ? "The job's task" : "You";
  if (!author.id) return "An agent outside Turnkeeper";
  return sessions.get(author.id) ? `The agent of “${titleOf(sessions.get(author.id))}”` : "Another agent";
}

function prompt(entry, _, { sessionId }) {
  const [who, body] = [h("span"), h("div.said")];
  const show = (sent) => {
    fill(who, authorOf(sent), entry.what === "turn.steered" && ", during the turn");
    fill(
      body,
      sent.author?.kind === "child"
        ? sent.prompt.map((block) => h("p", {}, withName(text(block.text), sent.author.id)))
        : promptBlocks(sent.prompt),
    );
  };
  // A prompt that was queued before the earliest loaded event must be fetched.
  if (entry.sent) show(entry.sent);
  else
    rpc
      .insist("turn.prompt", { sessionId, turnId: entry.turnId })
      .then(show, (error) => fill(body, error.message));
  return h("div.prompt", {}, h("div.who", {}, who, h("time", {}, moment(entry.time))), body);
}

/** Blocks are only ever added, and only the last text changes. */
function showBlocks(body, entry) {
  const parts = shownBlocks(entry).flatMap((block) => (block.type === "text" ? sections(block.text) : block));
  parts.forEach((part, n) => {
    const node = body.children[n];
    if (node) node.update?.(part);
    else body.append(typeof part === "string" ? markdown(part) : h("div", {}, attachment(part)));
  });
  while (body.children.length > parts.length) body.lastChild.remove();
  return body;
}

function thought(entry, old) {
  const node =
    old ??
    h(
      "details.thought",
      { ontoggle: () => showBody() },
      h("summary", {}, icon("spark"), "Thinking", h("span.gist"), icon("chevron")),
      h("div.fold-body"),
    );
  const showBody = () => node.open && showBlocks(node.lastChild, node.entry);
  node.entry = entry;
  fill(node.querySelector(".gist"), text(entry.blocks[0].text).slice(0, 200).replace(/[*#`]/g, ""));
  showBody();
  return node;
}

function message(entry, old) {
  if (entry.role === "thought") return thought(entry, old);
  if (entry.role === "user") return prompt({ ...entry, sent: { prompt: entry.blocks } }, old, {});
  const node = showBlocks(old ?? h("div.message"), entry);
  node.classList.toggle("long", entry.size > PART / 4);
  return node;
}

const STEPS = { completed: ["done", "Done"], in_progress: ["half", "In progress"] };

function plan(entry) {
  if (entry.removed) return note(entry, "plain", "list", "The agent dropped its plan.");
  const steps = objects(entry.entries);
  const done = steps.filter((step) => step.status === "completed").length;
  const item = ({ status, content }) => {
    const [mark, words] = pick(STEPS, status) ?? ["ring", "To do"];
    return h(
      "li",
      { "data-status": status },
      icon(mark),
      h("span.unseen", {}, `${words}: `),
      h("span", {}, text(content)),
    );
  };
  const head = h(
    "div.plan-head",
    {},
    icon("list"),
    "Plan",
    steps.length > 0 && h("span", {}, `${done} of ${steps.length} done`),
  );
  return h(
    "div.plan",
    {},
    head,
    entry.content && markdown(entry.content),
    steps.length > 0 && h("ol", {}, gradually(steps, 100, "step", item)),
  );
}

const DRAW = { prompt, message, plan, tool: toolCard, "turn.steered": prompt };

export function drawEntry(entry, old, context) {
  let node;
  try {
    node = DRAW[entry.what]?.(entry, old, context) ?? NOTES[entry.what](entry, context);
  } catch (error) {
    // An agent can send any shape at all. An entry that cannot be drawn must not hide the others.
    reportError(error);
    node = note(entry, "plain", "alert", `Event ${entry.seq} could not be shown.`);
  }
  if (node !== old && old?.querySelector("details")?.open)
    node.querySelector("details")?.setAttribute("open", "");
  node.dataset.key = entry.key;
  return node;
}
