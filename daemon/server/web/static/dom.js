// Building elements. A child that is not a node always becomes text, whatever an agent put in it.

/** Turns any JSON value into a string. */
export const text = (value) =>
  typeof value === "string" ? value : value == null ? "" : JSON.stringify(value);

/** Looks up a key that came from outside, and so might be "constructor". */
export const pick = (table, key) =>
  typeof key === "string" && Object.hasOwn(table, key) ? table[key] : undefined;

export const objects = (value) =>
  Array.isArray(value) ? value.filter((item) => item && typeof item === "object") : [];

/** Replaces an element's children. Lists are flattened, and false, null and "" are left out. */
export function fill(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) fragment.append(child);
    else if (child || child === 0) fragment.append(text(child));
  }
  element.replaceChildren(fragment);
  return element;
}

/** h("button.primary", {onclick, disabled: true}, "Send") */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : text(value));
  }
  return fill(element, children);
}

let ids = 0;
export const newId = () => `id${++ids}`;

/** Wraps a handler to ignore a double click's second click, which may land on the button's replacement. */
export const single = (action) => (event) => event.detail < 2 && action(event);

/** Calls `paint` in the next frame, however often it is asked to before then. */
export function batched(paint) {
  let due = false;
  return () => {
    if (due) return;
    due = true;
    requestAnimationFrame(() => {
      due = false;
      paint();
    });
  };
}

/**
 * Keeps a container's children in step with a list, touching only what changed.
 * `draw(item, node)` is given the item's last node, which it may update and return.
 */
export function keyedList(container, { key, version = () => 0, draw }) {
  let drawn = new Map();
  return (items) => {
    const focused = document.activeElement;
    const next = new Map();
    for (const item of items) {
      const [old, now] = [drawn.get(key(item)), version(item)];
      next.set(key(item), old && old.version === now ? old : { version: now, node: draw(item, old?.node) });
    }
    for (const [name, { node }] of drawn) if (next.get(name)?.node !== node) node.remove();
    let cursor = container.firstChild;
    for (const { node } of next.values()) {
      if (node === cursor) cursor = node.nextSibling;
      else container.insertBefore(node, cursor);
    }
    drawn = next;
    if (focused !== document.activeElement && container.contains(focused))
      focused.focus({ preventScroll: true });
  };
}

/** Redraws an element only when what it shows has changed, so that focus and selection stay. */
export function redrawn(element, draw) {
  let shown;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== shown) fill(element, draw(...values));
    shown = now;
  };
}

/** A `details` whose body is built only when it is opened. */
export function fold(selector, summary, body) {
  const details = h(`details${selector}`, {}, h("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(h("div.fold-body", {}, body())), { once: true });
  return details;
}

/** One of the daemon's messages, with what it has between backticks as code. */
export const withCode = (message) =>
  text(message)
    .split(/`([^`\n]+)`/)
    .map((part, n) => (n % 2 ? h("code", {}, part) : part));
