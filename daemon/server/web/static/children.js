// A session's children, as links above its composer, and by name in its conversation.

import { stateBadge } from "./controls.js";
import { fill, h, redrawn } from "./dom.js";
import { statusOfFamily } from "./family.js";
import { linkTo, sessions } from "./sessions.js";
import { titleOf } from "./words.js";

const drawChild = ([href, title, status]) =>
  h("a.button", { href }, h("span.gist", {}, title), stateBadge(...status));

export function childList() {
  const element = h("nav.children", { hidden: true, "aria-label": "Children" });
  const showChildren = redrawn(element, (children) => children.map(drawChild));
  const show = ({ children }) => {
    showChildren(children.map((node) => [linkTo(node.session), titleOf(node.session), statusOfFamily(node)]));
    element.hidden = !children.length;
  };
  return { element, show };
}

/** A session's name as a link. Until the session is known, and if it is gone, its id shows. */
function nameOf(sessionId) {
  const element = h("span", {}, sessionId);
  sessions.find(sessionId).then(
    () => fill(element, h("a", { href: linkTo({ sessionId }) }, titleOf(sessions.get(sessionId)))),
    () => {},
  );
  return element;
}

export const namesOf = (ids) => ids.map((id, n) => [n > 0 && ", ", nameOf(id)]);

/** A text about a session, with the session's name where its id first stands. */
export function withName(words, sessionId) {
  const [before, ...after] = words.split(sessionId);
  return [before, after.length > 0 && [nameOf(sessionId), after.join(sessionId)]];
}
