// A form whose controls stand for options of `run`, by the names that the config's `[[defaults]]` use.

import { EXACT } from "./controls.js";
import { fill, h } from "./dom.js";
import { listOf, secondsOf } from "./launch.js";
import { inTab } from "./storage.js";

/** What the user has entered beats the defaults, and is kept in the tab. It dispatches "change". */
export class Fields extends EventTarget {
  #draftName;
  #entered;
  #defaults = {};
  /** For each option: puts a value in its control. */
  #writers = new Map();

  constructor(draftName) {
    super();
    this.#draftName = draftName;
    this.#entered = inTab.get(draftName) ?? {};
  }

  /** The options in force. One that the user has emptied is null. */
  get options() {
    return { ...this.#defaults, ...this.#entered };
  }

  get entered() {
    return this.#entered;
  }

  setDefaults(defaults) {
    const before = this.options;
    this.#defaults = defaults;
    this.#show(before);
  }

  /** Forgets what was entered for these options, or with no names for all. */
  forget(...names) {
    const before = this.options;
    for (const name of names.length ? names : Object.keys(this.#entered)) delete this.#entered[name];
    inTab.set(this.#draftName, this.#entered);
    this.#show(before);
  }

  #show(before) {
    for (const [name, write] of this.#writers)
      if (this.options[name] !== before[name]) write(this.options[name]);
    this.dispatchEvent(new Event("change"));
  }

  #bind(name, control, read, write) {
    control.addEventListener("input", () => {
      this.#entered[name] = read();
      inTab.set(this.#draftName, this.#entered);
      this.dispatchEvent(new CustomEvent("change", { detail: name }));
    });
    this.#writers.set(name, write);
    write(this.options[name]);
    return control;
  }

  /** Takes an input, a textarea or a select. A select gains any value that it does not list. */
  text(name, control = h("input", { ...EXACT, placeholder: "None" })) {
    const write = (given) => {
      const value = listOf(given).join();
      control.value = value;
      if (control.options && control.value !== value) control.append(new Option(value, value, true, true));
    };
    return this.#bind(name, control, () => control.value.trim() || null, write);
  }

  /** A list, with spaces between its items. */
  words(name, placeholder) {
    const input = h("input", { ...EXACT, placeholder });
    const write = (list) => (input.value = listOf(list).join(" "));
    return this.#bind(name, input, () => input.value.match(/\S+/g), write);
  }

  number(name, attributes) {
    return this.text(name, budgetInput(attributes));
  }

  minutes(name) {
    const input = budgetInput({ min: 0.01, step: "any" });
    const write = (time) => (input.value = secondsOf(time) / 60 || "");
    return this.#bind(name, input, () => input.valueAsNumber * 60 || null, write);
  }

  flag(name, label) {
    const box = h("input", { type: "checkbox" });
    const write = (value) => (box.checked = value === true);
    return h(
      "label.check",
      {},
      this.#bind(name, box, () => box.checked, write),
      label,
    );
  }

  /** Any number of the keys of `labels`. A chosen key that it lacks is listed too, so that it can be unticked. */
  several(name, labels) {
    const group = h("div");
    const choice = (chosen) => (value) =>
      h(
        "label.check",
        {},
        h("input", { type: "checkbox", value, checked: chosen.includes(value) }),
        labels[value] ?? value,
      );
    const read = () => [...group.querySelectorAll(":checked")].map(({ value }) => value);
    const write = (list) =>
      fill(group, [...new Set([...listOf(list), ...Object.keys(labels)])].map(choice(listOf(list))));
    return this.#bind(name, group, read, write);
  }
}

const budgetInput = (attributes) =>
  h("input", { type: "number", min: 1, max: 1e12, placeholder: "No limit", ...attributes });
