// The form of an agent's question, which comes as a JSON Schema of one flat object.

import { field } from "./controls.js";
import { h, newId, objects, pick, text } from "./dom.js";

const INPUT_TYPES = { email: "email", uri: "url", date: "date" };

/** A moment as a `datetime-local` input holds it: in this machine's time zone, which it does not name. */
function localTime(moment) {
  const date = new Date(text(moment));
  return new Date(date - date.getTimezoneOffset() * 60_000).toJSON()?.slice(0, 19);
}

/** A field's title or, if it has none, its id as words: `max_retries` and `maxRetries` read "Max retries". */
function labelOf(id, schema) {
  if (schema?.title) return text(schema.title);
  const words = id
    .replace(/(?<=[a-z])[A-Z](?=[a-z])/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace(/[_-]+/g, " ")
    .trim();
  return words.charAt(0).toUpperCase() + words.slice(1) || id;
}

function choices(schema) {
  const holder = schema.items ?? schema;
  if (Array.isArray(holder.enum))
    return holder.enum.map((value, n) => ({ const: value, title: holder.enumNames?.[n] }));
  return objects(holder.oneOf ?? holder.anyOf).filter((choice) => "const" in choice);
}

function choiceField(label, schema, required) {
  const [many, name, offered] = [schema.type === "array", newId(), choices(schema)];
  const inputs = offered.map((choice) =>
    h("input", {
      type: many ? "checkbox" : "radio",
      name,
      required: required && !many,
      checked: [schema.default].flat().includes(choice.const),
    }),
  );
  const labels = offered.map(({ const: value, title, description }, n) =>
    h(
      "label.check",
      {},
      inputs[n],
      h("span", {}, text(title || value), description && h("span.hint", {}, text(description))),
    ),
  );
  const clear = () => {
    for (const input of inputs) input.checked = false;
    inputs[0].focus();
    inputs[0].dispatchEvent(new Event("input", { bubbles: true }));
  };
  const read = () => {
    const chosen = offered.filter((_, n) => inputs[n].checked).map((choice) => choice.const);
    return many && (chosen.length || required) ? chosen : chosen[0];
  };
  return [
    h(
      "fieldset",
      {},
      h("legend", {}, label),
      schema.description && h("p.hint", {}, text(schema.description)),
      labels,
      !many && !required && h("button.quiet.clear", { type: "button", onclick: clear }, "Clear the choice"),
    ),
    read,
  ];
}

/** Returns the field's element, and a function that gives its value, or undefined if it is blank. */
function formField(label, schema, required) {
  if (choices(schema).length) return choiceField(label, schema, required);
  const hint = text(schema.description);
  if (schema.format === "date-time") {
    const value = localTime(schema.default);
    const input = h("input", { type: "datetime-local", step: 1, required, value });
    return [field(label, input, hint), () => new Date(input.value).toJSON() ?? undefined];
  }
  switch (schema.type) {
    case "boolean": {
      const box = h("input", { type: "checkbox", checked: schema.default === true });
      return [
        h("label.check", {}, box, h("span", {}, label, hint && h("span.hint", {}, hint))),
        () => box.checked,
      ];
    }
    case "number":
    case "integer": {
      const step = schema.type === "integer" ? 1 : "any";
      const input = h("input", {
        type: "number",
        required,
        step,
        min: schema.minimum,
        max: schema.maximum,
        value: schema.default,
      });
      return [field(label, input, hint), () => (input.value ? input.valueAsNumber : undefined)];
    }
    case "array": {
      const area = h("textarea", { required, rows: 3 }, [schema.default].flat().map(text).join("\n"));
      return [
        field(label, area, `${hint} One on each line.`),
        () => (area.value ? area.value.split("\n").filter(Boolean) : undefined),
      ];
    }
    default: {
      // A `pattern` is left to the agent: a bad one could freeze the page.
      const limits = { required, minlength: schema.minLength, maxlength: schema.maxLength };
      const input = /[\r\n]/.test(text(schema.default))
        ? h("textarea", { ...limits, rows: 3 }, schema.default)
        : h("input", { ...limits, type: pick(INPUT_TYPES, schema.format), value: schema.default });
      return [field(label, input, hint), () => input.value || undefined];
    }
  }
}

export function questionForm({ properties, required }) {
  const fields = Object.entries(properties ?? {})
    .filter(([, schema]) => objects([schema]).length)
    .map(([name, schema]) => [
      name,
      ...formField(labelOf(name, schema), schema, Array.isArray(required) && required.includes(name)),
    ]);
  return {
    elements: fields.map(([, element]) => element),
    read: () => Object.fromEntries(fields.map(([name, , read]) => [name, read()])),
  };
}

/** Each field of an answer, as the form named it. `schema` is missing if the question is not loaded. */
export const answerWords = (content, schema) =>
  Object.entries(content ?? {}).map(([id, given]) => {
    const asked = pick(schema?.properties ?? {}, id) ?? {};
    const values = [given].flat().map((value) => {
      if (typeof value === "boolean") return value ? "yes" : "no";
      return text(choices(asked).find((choice) => choice.const === value)?.title || value);
    });
    return `${labelOf(id, asked)}: ${values.join(", ") || "none"}`;
  });
