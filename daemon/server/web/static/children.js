// A session's children, as links above its composer.

import { stateBadge } from "./controls.js";
import { h, redrawn } from "./dom.js";
import { descendants, families, flatten, statusOfFamily } from "./family.js";
import { linkTo, sessions } from "./sessions.js";
import { needsPerson } from "./status.js";
import { titleOf } from "./words.js";

const drawChild = ([href, title, status]) =>
  h("a.button", { href }, h("span.gist", {}, title), stateBadge(...status));

export function childList(sessionId) {
  const element = h("nav.children", { hidden: true, "aria-label": "Children" });
  const showChildren = redrawn(element, (children) => children.map(drawChild));

  /** Returns the descendants that wait for a person. */
  function show() {
    const nodes = families(sessions.all()).flatMap((root) => flatten(root));
    const own = nodes.find(({ session }) => session.sessionId === sessionId);
    showChildren(
      own.children.map((node) => [linkTo(node.session), titleOf(node.session), statusOfFamily(node)]),
    );
    element.hidden = !own.children.length;
    return descendants(own).filter(needsPerson);
  }
  return { element, show };
}
