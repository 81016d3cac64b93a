// Asks git, through the daemon, which worktrees hold work that has yet to land.

import { rpc } from "./rpc.js";
import { sessions } from "./sessions.js";
import { isBusy } from "./status.js";

/** How many worktrees are examined in one request. */
const BATCH = 8;

/** For each worktree's path: the `lastSeq` of its sessions when it was last examined. */
const examined = new Map();
let asking = false;

const stampOf = (sharers) =>
  sharers
    .map(({ lastSeq }) => lastSeq)
    .sort()
    .join();

/** The sessions of each worktree that is not being worked in, and may have changed since it was examined. */
function due() {
  const apart = sessions.all().filter((session) => session.worktree && session.state !== "archived");
  apart.sort((a, b) => b.lastActive - a.lastActive);
  return [...Map.groupBy(apart, ({ worktree }) => worktree.path)]
    .filter(([path, sharers]) => examined.get(path) !== stampOf(sharers))
    .filter(([, sharers]) => !sharers.some(isBusy));
}

async function examine() {
  if (asking || document.hidden) return;
  asking = true;
  for (let batch; (batch = due().slice(0, BATCH)).length;) {
    const sessionIds = batch.flatMap(([path, sharers]) => {
      examined.set(path, stampOf(sharers));
      // A child that works in its parent's worktree has nothing of its own to land.
      const owners = sharers.filter(({ parentId }) => sessions.get(parentId)?.worktree?.path !== path);
      return owners.map(({ sessionId }) => sessionId);
    });
    const { worktrees } = await rpc.insist("session.unlanded", { sessionIds }).catch(() => ({}));
    if (!worktrees) continue;
    const work = new Map(worktrees.map(({ sessionId, work }) => [sessionId, work]));
    const finding = ({ sessionId, lastActive }) => [
      sessionId,
      { unlanded: work.get(sessionId), examined: lastActive },
    ];
    sessions.annotate(batch.flatMap(([, sharers]) => sharers.map(finding)));
  }
  asking = false;
}

/** Keeps each session's `unlanded` up to date, and in `examined` the `lastActive` that it holds for. */
export function watchWorktrees() {
  sessions.watch(examine);
  // The user may have merged a branch by hand meanwhile.
  addEventListener("visibilitychange", () => (examined.clear(), examine()));
}
