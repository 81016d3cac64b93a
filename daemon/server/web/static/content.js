// ACP's content blocks, and text of any length.

import { dialog } from "./controls.js";
import { h, text } from "./dom.js";
import { icon } from "./icons.js";
import { count, reveal, revealAll } from "./words.js";

export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const SHOWN = 20_000;
const STEP = 200_000;
const ESCAPES = /\x1b(?:\[[0-9;?]{0,64}[a-zA-Z]|\][^\x07\x1b]{0,2048}(?:\x07|\x1b\\))/g;

/** A lone carriage return, as a progress bar prints, would show as nothing and join two lines. */
const asPrinted = (part) => part.replace(ESCAPES, "").replace(/\r+\n?/g, "\n");

/** Shows plain text. The middle of a very long text is left out, behind a button that says so. */
export function longText(whole, selector = "pre", clean = asPrinted) {
  const element = h(selector, { tabindex: selector.startsWith("pre") && 0 });
  if (whole.length <= 2 * SHOWN) {
    element.append(clean(whole));
    return element;
  }
  const end = whole.length - SHOWN;
  let shown = 0;
  const showUpTo = (index) => {
    button.before(clean(whole.slice(shown, (shown = Math.min(index, end)))));
    button.textContent = `Show more: ${count(end - shown, "character")} hidden`;
    if (shown === end) button.remove();
  };
  const button = h("button.more", { type: "button", onclick: () => showUpTo(shown + STEP) });
  element.append(button, clean(whole.slice(end)));
  showUpTo(SHOWN);
  return element;
}

/** Draws the first `most` items, and a button that says how many are left and brings in more. */
export function gradually(items, most, noun, draw) {
  const drawn = items.slice(0, most).map(draw);
  if (items.length <= most) return drawn;
  const onclick = () =>
    button.replaceWith(
      ...gradually(items.slice(most), Math.min(4 * most, 2000), noun, draw)
        .flat(Infinity)
        .filter(Boolean),
    );
  const button = h(
    "button.more",
    { type: "button", onclick },
    `Show more: ${count(items.length - most, noun)} hidden`,
  );
  return [...drawn, button];
}

/** Shows text that would be run, spelling out any character that could hide or reorder the rest. */
export const exactText = (value, selector = "pre") =>
  longText(typeof value === "string" ? value : JSON.stringify(value, null, 2), selector, revealAll);

/** Draws an image from the block's own bytes. An address in the block is never loaded. */
export const picture = (block, alt) =>
  h("img", { src: `data:${block.mimeType};base64,${text(block.data)}`, alt });

const chip = (name, label, title) =>
  h("span.chip", { title }, icon(name), h("span", {}, reveal(text(label).slice(0, 300))));

/** Draws a block of any type but text. */
export function attachment(block) {
  switch (block.type) {
    case "image": {
      if (!IMAGE_TYPES.includes(block.mimeType) || !block.data)
        return chip("image", `Image not shown (${text(block.uri ?? block.mimeType)})`);
      const enlarge = () =>
        dialog("Image", h("div.sheet", { tabindex: 0 }, picture(block, "The image, at full size")), ".wide");
      return h(
        "button.picture",
        { type: "button", onclick: enlarge },
        picture(block, "An image. Press to enlarge it."),
      );
    }
    case "audio":
      if (!/^audio\/[\w.+-]+$/.test(text(block.mimeType))) return chip("file", "Audio");
      return h("audio", { controls: true, src: `data:${block.mimeType};base64,${text(block.data)}` });
    case "resource_link":
      return chip("file", block.title ?? block.name ?? block.uri, block.uri);
    case "resource":
      return [chip("file", block.resource?.uri), block.resource?.text && longText(text(block.resource.text))];
    default:
      return chip("file", `Content of type ${text(block.type)}`);
  }
}

export const promptBlocks = (blocks) =>
  blocks.map((block) => (block.type === "text" ? longText(block.text, "p") : attachment(block)));
