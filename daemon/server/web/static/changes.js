// Reviewing what a session has done to its files: all of it or one turn, with undo and redo.

import { gradually } from "./content.js";
import { dialog, problem } from "./controls.js";
import { diffHead, drawHunks } from "./diff.js";
import { fill, h, pick, single } from "./dom.js";
import { icon } from "./icons.js";
import { land } from "./landing.js";
import { rpc } from "./rpc.js";
import { sessions } from "./sessions.js";
import { count, gist, reveal, titleOf } from "./words.js";

const FILES = 100;
/** How many of the latest turns the picker names by their prompts. Each takes a request. */
const NAMED_TURNS = 30;
const STATUSES = { added: "New", deleted: "Deleted", renamed: "Renamed" };
const MODES = { 100644: "file", 100755: "executable file", 120000: "symbolic link", 160000: "submodule" };

const kindOf = (mode) => pick(MODES, mode) ?? `mode ${mode}`;

/** Says what has happened to a file, apart from its lines. */
function tags({ status, oldMode, newMode, added, guarded }) {
  const mode = newMode ?? oldMode;
  const changed = oldMode && newMode && oldMode !== newMode;
  return [
    guarded && "The check's file",
    pick(STATUSES, status),
    changed ? `${kindOf(oldMode)} → ${kindOf(newMode)}` : mode !== "100644" && kindOf(mode),
    added === null && "binary",
  ].filter(Boolean);
}

/** A file whose hunks did not come with the list is folded, and fetches them when it is opened. */
function changedFile(file, request) {
  const name = file.oldPath ? `${file.oldPath} → ${file.path}` : file.path;
  const head = diffHead(name, file.added, file.removed, tags(file));
  if (file.hunks?.length === 0) return h("div.diff", {}, head);
  const body = h("div", {}, file.hunks ? drawHunks(file.hunks) : h("p.hint", {}, "Loading…"));
  const load = async () => {
    const [found] = (await rpc.insist("session.changes", { ...request, path: file.path })).files;
    if (!found) return h("p.hint", {}, "This file no longer differs.");
    return [drawHunks(found.hunks), found.truncated && h("p.hint", {}, "The rest is too large to show.")];
  };
  const ontoggle = async () => fill(body, await load().catch(problem));
  head.prepend(icon("chevron"));
  const element = h("details.diff", { open: Boolean(file.hunks) }, h("summary", {}, head), body);
  if (!file.hunks) element.addEventListener("toggle", ontoggle, { once: true });
  return element;
}

const leftOut = (label, paths) =>
  paths.length > 0 &&
  h(
    "p.caution",
    {},
    reveal(`${label}: ${paths.map(({ path, reason }) => `${path} (${reason})`).join(", ")}.`),
  );

/** The check's own files that the session's last job changed, if that is why it needs review. */
async function changedCheckFiles(sessionId) {
  const { job } = sessions.get(sessionId) ?? {};
  if (job?.state !== "ended" || job.reason !== "check_changed") return [];
  return (await rpc.insist("job.wait", { sessionId, jobId: job.jobId })).files ?? [];
}

async function drawChanges(request) {
  const [{ files, base, baseName, unrecorded }, guarded] = await Promise.all([
    rpc.insist("session.changes", request),
    changedCheckFiles(request.sessionId),
  ]);
  for (const file of files) file.guarded = guarded.includes(file.path) || guarded.includes(file.oldPath);
  files.sort((a, b) => b.guarded - a.guarded);
  const total = (name) => files.reduce((sum, file) => sum + file[name], 0).toLocaleString("en");
  const summary = files.length
    ? `${count(files.length, "file")} changed, +${total("added")} −${total("removed")},`
    : "Nothing has changed,";
  return [
    h("p.compared", {}, `${summary} compared with ${reveal(baseName)} `, h("code", {}, base.slice(0, 12))),
    leftOut("Not recorded", unrecorded),
    gradually(files, FILES, "file", (file) => changedFile(file, request)),
  ];
}

/** Opens the changes of the turn with this id, or else all of them. */
export function showChanges(session, turnId) {
  const { sessionId, worktree } = session;
  let turnIds = new Map();
  let latest, undoneNext;
  const picker = h("select", { "aria-label": "Which changes", onchange: () => showPicked() });
  const picked = () => Number(picker.value) || undefined;
  // Undo names its target, so that it does what its label says even if another turn has run since.
  const target = (turn = picked() ?? undoneNext) => (turn ? { turn } : { to: undo.value });
  const undo = h("button", { onclick: single(() => restore("session.undo", target())) });
  const redo = h("button", { onclick: single(() => restore("session.redo")) }, icon("resume"), "Redo");
  const landing = h("button.primary", { onclick: () => (element.close(), land(session)) }, "Land…");
  const tools = h("fieldset.review-tools", { disabled: true }, picker, undo, redo, landing);
  const outcome = h("div.outcome", { role: "status" });
  const sheet = h("div.sheet", { tabindex: 0 }, h("p.hint", {}, "Loading…"));
  const element = dialog(
    `Changes in “${titleOf(session)}”`,
    [worktree && [tools, outcome], sheet],
    ".wide.changes",
  );

  const promptOf = async (turnId) => gist((await rpc.insist("turn.prompt", { sessionId, turnId })).prompt);
  const drawPrompt = async (turnId) => h("p.asked", {}, await promptOf(turnId));

  async function showPicked() {
    const turn = picked();
    const label = turn ? `Undo to before turn ${turn}` : undoneNext ? `Undo turn ${undoneNext}` : "Undo";
    fill(undo, icon("undo"), label);
    undo.disabled = !turn && !undo.value;
    sheet.ariaBusy = "true";
    const parts = [turn && drawPrompt(turnIds.get(turn)), drawChanges({ sessionId, turn })];
    const drawing = (latest = Promise.all(parts).catch(problem));
    const drawn = await drawing;
    if (drawing === latest) fill(sheet, drawn).ariaBusy = null;
  }

  async function showTurns(wantedId) {
    const recorded = await rpc.insist("session.checkpoints", { sessionId });
    const { checkpoints, nextUndo, nextRedo, undoneTurns } = recorded;
    const starts = checkpoints.filter(({ beforeTurn }) => beforeTurn).reverse();
    turnIds = new Map(starts.map(({ beforeTurn, turnId }) => [beforeTurn, turnId]));
    const option = ([value, id], n) => {
      const name = `Turn ${value}${undoneTurns.includes(value) ? " (undone)" : ""}`;
      const element = h("option", { value, selected: id === wantedId }, name);
      const addWords = (words) => element.append(`: ${reveal(words.slice(0, 60))}`);
      if (n < NAMED_TURNS) promptOf(id).then(addWords, () => {});
      return element;
    };
    fill(picker, h("option", { value: "" }, "All changes"), [...turnIds].map(option));
    if (wantedId && !picked())
      fill(outcome, h("p.caution", {}, "That turn's files were not recorded, so these are all the changes."));
    undoneNext = recorded.nextUndoTurn;
    [undo.value, redo.disabled, tools.disabled] = [nextUndo ?? "", !nextRedo, false];
    await showPicked();
  }

  async function restore(method, params) {
    tools.disabled = true;
    try {
      const { checkpoint, files, unrestored } = await rpc.call(method, { sessionId, ...params });
      const when = method === "session.redo" ? "before the undo" : checkpoint.description;
      const words = `The files are back as they were ${when}. ${count(files.length, "file")} changed.`;
      fill(outcome, h("p", {}, words), leftOut("Left as they are", unrestored));
      await showTurns();
    } catch (error) {
      const onclick = single(() => restore(method, { ...params, force: true }));
      fill(
        outcome,
        problem(error),
        error.reason === "unsaved_work" && h("button", { onclick }, "Do it by force"),
      );
    }
    tools.disabled = false;
    picker.focus();
  }

  (worktree ? showTurns(turnId) : showPicked()).catch((error) => fill(sheet, problem(error)));
}
