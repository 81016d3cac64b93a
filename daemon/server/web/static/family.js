// Sessions that an agent started, arranged under their parents.

import { groupOf, NEEDS_YOU, needsPerson, statusOf, WORKING } from "./status.js";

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

export const descendants = (node) =>
  flatten(node)
    .slice(1)
    .map(({ session }) => session);

/** A family needs a person, or is working, if any of its members is. */
export function groupOfFamily(node) {
  const active = descendants(node)
    .map(groupOf)
    .filter((group) => group === NEEDS_YOU || group === WORKING);
  return Math.min(groupOf(node.session), ...active);
}

export const statusOfFamily = (node) =>
  !needsPerson(node.session) && descendants(node).some(needsPerson)
    ? ["waiting", "Child needs you"]
    : statusOf(node.session);
