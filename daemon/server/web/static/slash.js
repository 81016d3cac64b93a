// Offers the agent's commands while a prompt is a slash and the start of a name.

import { fill, h, newId, text } from "./dom.js";
import { eventAt } from "./feed.js";
import { sessions } from "./sessions.js";

/** The result's `handle(event)` returns whether the menu used the key. */
export function slashCommands(input, sessionId) {
  let listed = { seq: null, availableCommands: [] };
  const commands = async () => {
    const seq = sessions.get(sessionId)?.commandsSeq;
    if (seq && seq !== listed.seq) listed = await eventAt(sessionId, seq);
    return listed.availableCommands;
  };
  const element = h("ul.commands", { id: newId(), role: "listbox", "aria-label": "Commands", hidden: true });
  let [matches, active] = [[], 0];
  input.setAttribute("aria-autocomplete", "list");
  input.setAttribute("aria-controls", element.id);

  const choose = ({ name }) => {
    input.value = `/${name} `;
    input.dispatchEvent(new Event("input"));
  };
  const row = (command, n) => {
    const onmousedown = (event) => (event.preventDefault(), choose(command));
    return h(
      "li",
      { id: `${element.id}-${n}`, role: "option", "aria-selected": String(n === active), onmousedown },
      h("code", {}, `/${command.name}`),
      h("span", {}, [command.input?.hint, command.description].map(text).filter(Boolean).join(" · ")),
    );
  };
  const offer = (list, index = 0) => {
    [matches, active] = [list, index];
    fill(element, matches.map(row)).hidden = !matches.length;
    if (!matches.length) return input.removeAttribute("aria-activedescendant");
    input.setAttribute("aria-activedescendant", element.children[active].id);
    element.children[active].scrollIntoView({ block: "nearest" });
  };

  input.addEventListener("blur", () => offer([]));
  input.addEventListener("input", async () => {
    const typed = input.value.match(/^\/(\S*)$/)?.[1].toLowerCase();
    if (typed === undefined) return offer([]);
    const known = (await commands().catch(() => [])).filter(({ name }) => typeof name === "string");
    if (input.value.toLowerCase() !== `/${typed}`) return;
    const position = ({ name }) => name.toLowerCase().indexOf(typed);
    const isWhole = ({ name }) => name.toLowerCase() === typed;
    offer(
      known
        .filter((command) => position(command) >= 0)
        .sort((a, b) => isWhole(b) - isWhole(a) || position(a) - position(b))
        .slice(0, 100),
    );
  });

  function handle({ key, shiftKey }) {
    if (!matches.length || shiftKey) return false;
    // A command that is typed in full has nothing left to complete, so Enter sends it.
    if (key === "Enter" && input.value === `/${matches[active].name}`) return false;
    const step = { ArrowDown: 1, ArrowUp: matches.length - 1 }[key];
    if (step !== undefined) offer(matches, (active + step) % matches.length);
    else if (key === "Enter" || key === "Tab") choose(matches[active]);
    else if (key === "Escape") offer([]);
    else return false;
    return true;
  }
  return { element, handle, close: () => offer([]) };
}
