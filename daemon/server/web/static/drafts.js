// The text and images of an unsent prompt. The browser keeps them while their session exists.

import { rpc } from "./rpc.js";
import { inBrowser } from "./storage.js";

const PARTS = ["draft", "images"];

/** The names under which a session's text and its images are stored. */
export const draftNames = (sessionId) => PARTS.map((part) => `${part}.${sessionId}`);

function forget(sessionId) {
  for (const name of draftNames(sessionId)) inBrowser.set(name, null);
}

/**
 * Drops the drafts of sessions that were deleted while no page was connected.
 * It asks about each session, because the list leaves out archived ones.
 */
function forgetOrphans() {
  const stored = inBrowser.names().map((name) => name.split("."));
  for (const sessionId of new Set(stored.filter(([part]) => PARTS.includes(part)).map(([, id]) => id)))
    rpc.call("session.get", { sessionId }).catch(({ reason }) => reason === "not_found" && forget(sessionId));
}

rpc.on("open", forgetOrphans);
rpc.on("session.changed", ({ sessionId, deleted }) => deleted && forget(sessionId));
