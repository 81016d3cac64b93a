// The small controls that every view shares.

import { fill, h, newId, withCode } from "./dom.js";
import { icon } from "./icons.js";
import { Disconnected, rpc } from "./rpc.js";
import { stateName } from "./words.js";

export const iconButton = (name, label, onclick, more) =>
  h(
    "button.quiet.square",
    { type: "button", "aria-label": label, title: label, onclick, ...more },
    icon(name),
  );

/** A button that copies what `read` returns. There is none on plain HTTP, where pages have no clipboard. */
export function copyButton(label, read) {
  const button = iconButton("copy", label, async () => {
    await navigator.clipboard.writeText(read());
    fill(button, icon("check"));
    setTimeout(() => fill(button, icon("copy")), 1500);
  });
  return navigator.clipboard && button;
}

export const stateBadge = (state, name = stateName(state)) => h("span.state", { "data-state": state }, name);

/** The attributes of an input whose text a phone must not correct. */
export const EXACT = { spellcheck: "false", autocapitalize: "off" };

/** A check may have several lines, which an `input` would join into another command. */
export const checkInput = () => h("textarea.lines", { ...EXACT, rows: 1, placeholder: "None" });

export const given = (input) => input.value.trim() || undefined;

/** A select of an object's keys, each shown as its value. */
export const selectOf = (names) =>
  h(
    "select",
    {},
    Object.entries(names).map(([value, name]) => h("option", { value }, name)),
  );

export function field(label, control, hint) {
  control.id ||= newId();
  const note = hint && h("p.hint", { id: newId() }, hint);
  if (note) control.setAttribute("aria-describedby", note.id);
  return h("div.field", {}, h("label", { for: control.id }, label), control, note);
}

/** Shows a refusal, with the end of the agent's stderr if there is any. */
export const problem = (error) =>
  h(
    "div.problem",
    { role: "alert" },
    h("p", {}, withCode(error.message)),
    error.stderr && h("pre", { tabindex: 0 }, error.stderr),
  );

const toasts = h("div.toasts", { role: "alert" });
document.body.append(toasts);

function toast(mark, body) {
  const element = h(
    "div.toast",
    {},
    icon(mark),
    h("div", {}, body),
    iconButton("close", "Dismiss", () => element.remove()),
  );
  toasts.replaceChildren(element);
  setTimeout(() => element.remove(), 12_000);
  return element;
}

export const inform = (body) => toast("check", body);

export function complain(error) {
  const element = toast("alert", withCode(error.message));
  if (error instanceof Disconnected) rpc.addEventListener("open", () => element.remove(), { once: true });
}

const LEFT = "left";

/** Closes every dialog, as the user has left its page. That cancels nothing that a dialog has begun. */
export function leaveDialogs() {
  for (const element of document.querySelectorAll("dialog")) element.close(LEFT);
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

/**
 * A dialog with a form. If `submit` is refused, it stays open and says why. Else `then` gets the result.
 *
 * Only a form that has `tooLate` can be cancelled once it is submitted. Closing it aborts the signal that
 * `submit` was given, and if the request succeeds all the same, `tooLate` gets the result.
 */
export function formDialog({ title, body, action, busy = action, danger, submit, then, tooLate }) {
  let request, refusal;
  const button = h(danger ? "button.danger" : "button.primary", {}, action);
  const cancel = h("button", { type: "button", onclick: () => element.close() }, "Cancel");
  const footer = h("footer", {}, cancel, button);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (button.ariaDisabled) return;
    [button.ariaDisabled, button.textContent] = ["true", busy];
    refusal?.remove();
    cancel.disabled = !tooLate;
    const { signal } = (request = new AbortController());
    const cancelled = () => signal.aborted && tooLate;
    try {
      const result = await submit(signal).finally(() => (request = null));
      if (cancelled()) return tooLate(result);
      element.close();
      then?.(result);
    } catch (error) {
      if (element.open) {
        footer.before((refusal = problem(error)));
        footer.scrollIntoView({ block: "nearest" });
      } else if (!cancelled()) complain(error);
      [button.ariaDisabled, button.textContent, cancel.disabled] = [null, action, false];
    }
  };
  const element = dialog(title, h("form", { onsubmit }, body, footer));
  element.addEventListener("close", () => element.returnValue === LEFT || request?.abort());
  (element.querySelector("form :is(input, select, textarea)") ?? cancel).focus();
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

export function section(title, ...body) {
  const id = newId();
  return h("section", { "aria-labelledby": id }, h("h2", { id }, title), body);
}
