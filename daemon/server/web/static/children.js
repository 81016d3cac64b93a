// A session's children, as links above its composer.

import { stateBadge } from "./controls.js";
import { h, redrawn } from "./dom.js";
import { statusOfFamily } from "./family.js";
import { linkTo } from "./sessions.js";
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
