// The control for one of an agent's config options, such as its mode or model.

import { h, newId, objects, text } from "./dom.js";

/** Returns the control, anything that must stand beside it, and a way to read its value. */
export function optionControl(option, { blank } = {}) {
  const groups = objects(option.options);
  const choices =
    option.type === "boolean"
      ? [true, false].map((value) => ({ value, name: `${text(option.name)}: ${value ? "on" : "off"}` }))
      : groups.flatMap((entry) => (Array.isArray(entry.options) ? objects(entry.options) : [entry]));

  if (!choices.length || option._meta?.["turnkeeper/anyValue"]) {
    const beside = h(
      "datalist",
      { id: newId() },
      choices.map(({ value }) => h("option", { value })),
    );
    const control = h("input", {
      list: beside.id,
      placeholder: blank,
      spellcheck: "false",
      value: !blank && text(option.currentValue),
    });
    return { control, beside, read: () => control.value.trim() || undefined };
  }
  if (blank) choices.unshift({ name: blank });
  else if (!choices.some(({ value }) => value === option.currentValue))
    choices.unshift({ value: option.currentValue });
  const entry = ({ value, name, description }) =>
    h(
      "option",
      { title: description, selected: !blank && value === option.currentValue },
      text(name ?? value),
    );
  const control = h("select", {}, choices.map(entry));
  return { control, read: () => choices[control.selectedIndex].value };
}
