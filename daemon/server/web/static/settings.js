// The composer's pickers for the agent's config options.

import { complain, EXACT, field, formDialog } from "./controls.js";
import { h, redrawn, text } from "./dom.js";
import { choicesOf, takesAnyValue } from "./options.js";
import { rpc } from "./rpc.js";

/** The keys that change a closed `select` at once, and so would apply every value that they pass. */
const CHOOSING_KEY = /^(Arrow\w+|Page\w+|Home|End|\S)$/;

function openInstead(event) {
  const { key, ctrlKey, metaKey, altKey, currentTarget: select } = event;
  if (!CHOOSING_KEY.test(key) || ctrlKey || metaKey || altKey || event.target !== select) return;
  if (!select.showPicker) return; // Safari, where these keys open the list anyway.
  event.preventDefault();
  select.showPicker();
}

function askForValue(name, set) {
  const input = h("input", { required: true, ...EXACT });
  formDialog({
    title: `Another ${name.toLowerCase()}`,
    body: field("Name", input, "As the agent itself would take it."),
    action: "Set",
    submit: () => set(input.value.trim()),
  });
}

function picker(option, set) {
  const [name, choices] = [text(option.name) || option.id, choicesOf(option)];
  if (!choices.some(({ value }) => value === option.currentValue))
    choices.unshift({ value: option.currentValue, name: option.currentValue ?? "default" });
  const current = choices.findIndex(({ value }) => value === option.currentValue);
  const onchange = () => {
    const choice = choices[select.selectedIndex];
    // Only the daemon's word moves the picker, so it never shows a value that is not in force.
    select.selectedIndex = current;
    if (choice) set(choice.value).catch(complain);
    else askForValue(name, set);
  };
  const select = h(
    "select",
    { "aria-label": name, title: choices[current].description, onchange, onkeydown: openInstead },
    choices.map((choice, n) =>
      h("option", { title: choice.description, selected: n === current }, text(choice.name ?? choice.value)),
    ),
    takesAnyValue(option) && h("option", {}, "Other…"),
  );
  return h(
    "div.setting",
    {},
    option.type !== "boolean" && h("span", { "aria-hidden": "true" }, name),
    select,
  );
}

export function settings(sessionId) {
  const element = h("div.settings");
  const set = (id) => (value) => rpc.call("session.configure", { sessionId, config: { [id]: value } });
  const draw = redrawn(element, (options) => options.map((option) => picker(option, set(option.id))));
  const pickers = () => [...element.querySelectorAll("select")];
  const show = (options) => {
    const focused = pickers().indexOf(document.activeElement);
    draw(options);
    pickers()[focused]?.focus();
  };
  return { element, show };
}
