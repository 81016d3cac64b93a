// An agent's config options, such as its mode or model.

import { h, newId, objects, text } from "./dom.js";

export function choicesOf(option) {
  if (option.type === "boolean")
    return [true, false].map((value) => ({ value, name: `${text(option.name)}: ${value ? "on" : "off"}` }));
  return objects(option.options).flatMap((entry) =>
    Array.isArray(entry.options) ? objects(entry.options) : [entry],
  );
}

export const takesAnyValue = (option) => !choicesOf(option).length || option._meta?.["turnkeeper/anyValue"];

/**
 * A form's control for an option, which starts at the agent's default.
 * Returns the control, and anything that must stand beside it.
 */
export function optionControl(option) {
  if (takesAnyValue(option)) {
    const beside = h(
      "datalist",
      { id: newId() },
      choicesOf(option).map(({ value }) => h("option", { value })),
    );
    const control = h("input", { list: beside.id, placeholder: "Default", spellcheck: "false" });
    return { control, beside };
  }
  const choices = [{ value: "", name: "Default" }, ...choicesOf(option)];
  const entry = ({ value, name, description }) =>
    h("option", { value, title: description }, text(name ?? value));
  return { control: h("select", {}, choices.map(entry)) };
}
