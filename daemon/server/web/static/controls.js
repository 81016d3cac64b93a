// The small controls that every view shares.

import { h, newId } from "./dom.js";
import { icon } from "./icons.js";
import { Disconnected, rpc } from "./rpc.js";
import { stateName } from "./words.js";

export const iconButton = (name, label, onclick, more) =>
  h(
    "button.quiet.square",
    { type: "button", "aria-label": label, title: label, onclick, ...more },
    icon(name),
  );

export const stateBadge = (state, name = stateName(state)) => h("span.state", { "data-state": state }, name);

export function field(label, control, hint) {
  control.id ||= newId();
  const note = hint && h("p.hint", { id: newId() }, hint);
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div.field", {}, h("label", { for: control.id }, label), control, note);
}

/** Shows a refusal, with the end of the agent's stderr if there is any. */
export const explain = (error) => [
  h("p", {}, error.message),
  error.stderr && h("pre", { tabindex: 0 }, error.stderr),
];

const toasts = h("div.toasts", { role: "alert" });
document.body.append(toasts);

export function complain(error) {
  const toast = h(
    "div.toast",
    {},
    icon("alert"),
    h("p", {}, error.message),
    iconButton("close", "Dismiss", () => toast.remove()),
  );
  toasts.replaceChildren(toast);
  setTimeout(() => toast.remove(), 12_000);
  if (error instanceof Disconnected) rpc.addEventListener("open", () => toast.remove(), { once: true });
}

/** Opens a modal dialog, which removes itself when it is closed. */
export function dialog(title, body, selector = "") {
  const heading = h("h2", { id: newId() }, title);
  const close = iconButton("close", "Close", () => element.close());
  const element = h(
    `dialog${selector}`,
    { "aria-labelledby": heading.id, onclose: () => element.remove() },
    h("header", {}, heading, close),
    body,
  );
  document.body.append(element);
  element.showModal();
  return element;
}

/** A dialog with a form. If `submit` is refused, it stays open and says why. Else `then` gets the result. */
export function formDialog({ title, body, action, busy = action, danger, submit, then }) {
  const problem = h("div.problem", { role: "alert" });
  const button = h(danger ? "button.danger" : "button.primary", {}, action);
  const cancel = h("button", { type: "button", onclick: () => element.close() }, "Cancel");
  const onsubmit = async (event) => {
    event.preventDefault();
    if (button.ariaDisabled) return;
    [button.ariaDisabled, button.textContent] = ["true", busy];
    problem.replaceChildren();
    try {
      const result = await submit();
      if (!element.open) return;
      element.close();
      then?.(result);
    } catch (error) {
      if (element.open) problem.append(h("div", {}, explain(error)));
      else complain(error);
      [button.ariaDisabled, button.textContent] = [null, action];
    }
  };
  const element = dialog(title, h("form", { onsubmit }, body, problem, h("footer", {}, cancel, button)));
  (element.querySelector("form :is(input, select)") ?? cancel).focus();
  return element;
}

/** A button, and the list that it opens. `items()` gives [icon, label, action] for each choice. */
export function menu(label, items) {
  const list = h("div.menu", { popover: true, id: newId() });
  list.addEventListener("beforetoggle", ({ newState }) => {
    if (newState !== "open") return;
    const choice = ([name, words, action]) => {
      const onclick = () => {
        list.hidePopover();
        action();
      };
      return h("button.quiet", { onclick }, icon(name), words);
    };
    list.replaceChildren(...items().filter(Boolean).map(choice));
    list.style.top = `${opener.getBoundingClientRect().bottom + 4}px`;
  });
  list.addEventListener("keydown", (event) => {
    const step = { ArrowDown: "nextElementSibling", ArrowUp: "previousElementSibling" }[event.key];
    if (step) event.target[step]?.focus();
  });
  list.addEventListener("toggle", ({ newState }) => newState === "open" && list.firstChild?.focus());
  const opener = iconButton("more", label, null, { popovertarget: list.id });
  return [opener, list];
}
