// Sessions that an agent started, arranged under their parents.

import { FAILED, groupOf, isBusy, needsPerson, READY, statusOf } from "./status.js";

/** Makes trees of `{session, children}`. A session whose parent is not in the list is a root. */
export function families(list) {
  const nodes = new Map(list.map((session) => [session.sessionId, { session, children: [] }]));
  const roots = [];
  for (const node of nodes.values()) (nodes.get(node.session.parentId)?.children ?? roots).push(node);
  return roots;
}

/** A tree's nodes, each before its children, and each with its `depth`. */
export const flatten = (node, depth = 0) => [
  { ...node, depth },
  ...node.children.flatMap((child) => flatten(child, depth + 1)),
];

/** The node of one session in the list. */
export const familyOf = (list, sessionId) =>
  families(list)
    .flatMap((root) => flatten(root))
    .find(({ session }) => session.sessionId === sessionId);

export const descendants = (node) =>
  flatten(node)
    .slice(1)
    .map(({ session }) => session);

const hasFailed = (session) => groupOf(session) === FAILED;

/** A family is listed by its most pressing member. A child that is merely at rest does not count. */
export const groupOfFamily = (node) =>
  Math.min(
    groupOf(node.session),
    ...descendants(node)
      .map(groupOf)
      .filter((group) => group <= READY),
  );

/** Whether a descendant works, or waits for a person. */
export const hasBusyChild = (node) => descendants(node).some(isBusy);

export function statusOfFamily(node) {
  if (!needsPerson(node.session) && descendants(node).some(needsPerson))
    return ["waiting", "Child needs you"];
  if (!isBusy(node.session) && hasBusyChild(node)) return ["running", "Child working"];
  if (groupOf(node.session) > FAILED && descendants(node).some(hasFailed)) return ["failed", "Child failed"];
  return statusOf(node.session);
}
