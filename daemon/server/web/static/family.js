// Sessions that an agent started, arranged under their parents.

import { groupOf, isBusy, needsPerson, statusOf } from "./status.js";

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

/** A family needs a person, or is working, if any of its members is. */
export const groupOfFamily = (node) =>
  Math.min(...[node.session, ...descendants(node).filter(isBusy)].map(groupOf));

/** Whether a descendant works, or waits for a person. */
export const hasBusyChild = (node) => descendants(node).some(isBusy);

export function statusOfFamily(node) {
  if (!needsPerson(node.session) && descendants(node).some(needsPerson))
    return ["waiting", "Child needs you"];
  return !isBusy(node.session) && hasBusyChild(node) ? ["running", "Child working"] : statusOf(node.session);
}
