// Shows Markdown, which the daemon renders. Until then, or if rendering fails, the text is shown plain.

import { copyButton } from "./controls.js";
import { fill, h } from "./dom.js";
import { rpc } from "./rpc.js";

// The page's one way from a string to elements. The Content-Security-Policy allows no other.
const rules = { createHTML: (html) => html };
const policy = window.trustedTypes?.createPolicy("rendered", rules) ?? rules;

/** After each rendering a view rests for as long as that took, within these bounds in ms. */
const [SHORTEST_REST, LONGEST_REST] = [40, 1000];
const AT_ONCE = 4;

/** Views that need rendering. The newest goes first, since on opening a session that one is in sight. */
const due = [];
let rendering = 0;

function renderMore() {
  for (; rendering < AT_ONCE && due.length; rendering++) {
    due
      .pop()()
      .finally(() => {
        rendering--;
        renderMore();
      });
  }
}

/** Replaces only the blocks that differ, so that a selection in the others outlasts the stream. */
function patch(element, html) {
  const template = h("template");
  template.innerHTML = policy.createHTML(html);
  for (const block of template.content.querySelectorAll("pre, table")) {
    block.tabIndex = 0;
    if (block.tagName !== "PRE") continue;
    const frame = h("div.code");
    block.replaceWith(frame);
    fill(
      frame,
      block,
      copyButton("Copy the code", () => block.textContent),
    );
  }
  const blocks = [...template.content.children];
  const same = blocks.findIndex((block, n) => !block.isEqualNode(element.childNodes[n]));
  const kept = same < 0 ? blocks.length : same;
  while (element.childNodes.length > kept) element.lastChild.remove();
  for (const block of blocks.slice(kept)) element.append(block);
}

/** Returns an element, with the text as its `source`. Call its `update(text)` as often as the text grows. */
export function markdown(initial) {
  const element = h("div.prose.plain");
  let asked = false;

  const ask = () => {
    asked = true;
    due.push(render);
    queueMicrotask(renderMore);
  };
  const render = async () => {
    const [source, began] = [element.source, performance.now()];
    if (!element.isConnected) return (asked = false);
    try {
      patch(element, (await rpc.insist("console.render", { markdown: source })).html);
      element.classList.remove("plain");
    } catch {
      // Leave `asked` set, so that text which the renderer failed on is not sent again as it grows.
      return fill(element, element.source).classList.add("plain");
    }
    // The time taken may include an outage of any length.
    const rest = Math.min(SHORTEST_REST + performance.now() - began, LONGEST_REST);
    setTimeout(() => (source === element.source ? (asked = false) : ask()), rest);
  };
  element.update = (text) => {
    if (text === element.source) return;
    element.source = text;
    if (element.classList.contains("plain")) fill(element, text);
    if (!asked) ask();
  };
  element.update(initial);
  return element;
}
