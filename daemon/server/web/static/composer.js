// Where a prompt is written.

import { stopButton } from "./actions.js";
import { IMAGE_TYPES, picture } from "./content.js";
import { complain, iconButton } from "./controls.js";
import { fill, h } from "./dom.js";
import { icon } from "./icons.js";
import { outbox } from "./outbox.js";
import { settings } from "./settings.js";
import { slashCommands } from "./slash.js";

const IMAGE_BYTES = 20e6;

async function readImage(file) {
  if (!IMAGE_TYPES.includes(file.type))
    throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
  if (file.size > IMAGE_BYTES) throw new Error(`${file.name} is larger than 20 MB.`);
  // A model's API refuses a broken image, and may go on refusing the conversation that holds it.
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) throw new Error(`${file.name} ${file.size ? "cannot be read as an image" : "is empty"}.`);
  bitmap.close();
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ type: "image", mimeType: file.type, data: reader.result.split(",")[1] });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** `sent()` is called after each prompt. */
export function composer(sessionId, draft, sent) {
  let shownImages;
  let [turn, steerable] = [null, false];
  /** While images are being read: a promise of whether all of them reached the draft. */
  let reading = null;

  const input = h("textarea", { rows: 1, "aria-label": "Prompt" });
  const slash = slashCommands(input, sessionId);
  const tray = h("div.tray");
  const caveat = h("p.hint", {}, "Beside an image, some agents take a command as ordinary text.");
  const chooser = h("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true, hidden: true });
  const options = settings(sessionId);
  const stop = stopButton();
  const sender = (ifBusy, name, title) =>
    h("button", { type: "button", title, onclick: () => send(ifBusy) }, name);
  const steer = sender("steer", "Steer", "Give this to the running turn (Alt+Enter)");
  const interrupt = sender("interrupt", "Interrupt", "Stop this turn, and run this prompt next (Ctrl+Enter)");
  const label = h("span");
  const submit = h("button.primary", {}, icon("send"), label);
  const element = h(
    "form.composer",
    { onsubmit: (event) => (event.preventDefault(), send("queue")) },
    slash.element,
    tray,
    input,
    caveat,
    h(
      "div.toolbar",
      {},
      iconButton("image", "Attach images", () => chooser.click()),
      chooser,
      options.element,
      h("div.buttons", {}, stop.element, interrupt, steer, submit),
    ),
  );

  function refresh() {
    // With no draft these stay in place, or Stop would move under the finger that had just pressed one.
    submit.disabled = interrupt.disabled = steer.disabled = !draft.prompt.length;
    interrupt.hidden = !turn;
    steer.hidden = interrupt.hidden || !steerable;
    caveat.hidden = !(draft.images.length && /^\/[\w:-]+(\s|$)/.test(draft.text));
    label.textContent = turn ? "Queue" : "Send";
    input.placeholder = turn
      ? "Queue a prompt for when this turn ends…"
      : "Write a prompt, or / for commands…";
  }

  function thumbnail(image, n) {
    const remove = () => (draft.write({ images: draft.images.toSpliced(n, 1) }), input.focus());
    return h(
      "div",
      {},
      picture(image, `Attached image ${n + 1}`),
      iconButton("close", `Remove image ${n + 1}`, remove),
    );
  }

  function showDraft() {
    if (input.value !== draft.text) {
      input.value = draft.text;
      slash.close();
    }
    if (shownImages !== draft.images) fill(tray, (shownImages = draft.images).map(thumbnail));
    requestAnimationFrame(grow);
    refresh();
  }

  async function read(files, earlier) {
    let whole = (await earlier) ?? true;
    for (const file of files) {
      const image = await readImage(file).catch(complain);
      if (image) draft.write({ images: [...draft.images, image] });
      else whole = false;
    }
    return whole;
  }

  async function attach(files) {
    const latest = (reading = read([...files], reading));
    await latest;
    if (reading === latest) reading = null;
  }

  async function send(ifBusy) {
    const turnId = ifBusy === "queue" ? undefined : turn?.turnId;
    while (reading) if (!(await reading)) return;
    if (!draft.prompt.length) return;
    outbox.post({ sessionId, prompt: draft.prompt, ifBusy: turnId ? ifBusy : "queue" }, turnId);
    draft.clear();
    input.focus();
    sent();
  }

  function grow() {
    if (CSS.supports("field-sizing", "content")) return;
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight}px`;
  }

  input.addEventListener("input", () => draft.write({ text: input.value }));
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (slash.handle(event)) return event.preventDefault();
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    if (event.key !== "Enter" || event.shiftKey || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send(event.ctrlKey || event.metaKey ? "interrupt" : event.altKey ? "steer" : "queue");
  });
  input.addEventListener("paste", (event) => {
    // Cells copied from a spreadsheet come as text and as a picture of it.
    if (!event.clipboardData.files.length || event.clipboardData.getData("text/plain")) return;
    event.preventDefault();
    attach(event.clipboardData.files);
  });
  element.addEventListener(
    "dragover",
    (event) => event.dataTransfer.types.includes("Files") && event.preventDefault(),
  );
  element.addEventListener(
    "drop",
    (event) => event.dataTransfer.files.length && (event.preventDefault(), attach(event.dataTransfer.files)),
  );
  chooser.addEventListener("change", () => attach(chooser.files).then(() => (chooser.value = "")));

  draft.addEventListener("change", showDraft);
  showDraft();

  return {
    element,
    input,
    show(session, hasBusyChild) {
      ({ turn, steerable } = session);
      if (!turn && document.activeElement === stop.element) input.focus();
      stop.show(session, hasBusyChild);
      options.show(session.configOptions);
      refresh();
    },
  };
}
