// Where a prompt is written. The draft is kept in the browser until it is sent.

import { stopButton } from "./actions.js";
import { IMAGE_TYPES, picture } from "./content.js";
import { complain, iconButton } from "./controls.js";
import { fill, h, redrawn, text } from "./dom.js";
import { draftNames } from "./drafts.js";
import { icon } from "./icons.js";
import { optionControl } from "./options.js";
import { outbox } from "./outbox.js";
import { rpc } from "./rpc.js";
import { slashCommands } from "./slash.js";
import { inBrowser } from "./storage.js";

const IMAGE_BYTES = 20e6;

function readImage(file) {
  return new Promise((resolve, reject) => {
    if (!IMAGE_TYPES.includes(file.type))
      throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
    if (file.size > IMAGE_BYTES) throw new Error(`${file.name} is larger than 20 MB.`);
    const reader = new FileReader();
    reader.onload = () => resolve({ type: "image", mimeType: file.type, data: reader.result.split(",")[1] });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

function settings(sessionId) {
  const element = h("div.settings");
  let [latest, refusals] = [[], 0];
  const draw = redrawn(element, (options) =>
    options.map((option) => {
      const { control, beside, read } = optionControl(option);
      control.ariaLabel = control.title = text(option.name) || option.id;
      control.addEventListener(
        "keydown",
        (event) => event.key === "Enter" && control.list && (event.preventDefault(), control.blur()),
      );
      control.addEventListener("change", () =>
        rpc
          .call("session.configure", { sessionId, config: { [option.id]: read() ?? null } })
          .catch((error) => {
            complain(error);
            refusals++; // This forces a redraw, which restores the controls' old values.
            show(latest);
          }),
      );
      return [control, beside];
    }),
  );
  const show = (options) => {
    const focused = [...element.children].indexOf(document.activeElement);
    draw((latest = options), refusals);
    element.children[focused]?.focus();
  };
  return { element, show };
}

export function composer(sessionId, sent) {
  const [DRAFT, IMAGES] = draftNames(sessionId);
  let images = [];
  let busy = false;

  const input = h("textarea", { rows: 1, "aria-label": "Prompt" });
  const slash = slashCommands(input, sessionId);
  const tray = h("div.tray");
  const chooser = h("input", { type: "file", accept: IMAGE_TYPES.join(), multiple: true, hidden: true });
  const options = settings(sessionId);
  const stop = stopButton();
  const interrupt = h(
    "button",
    {
      type: "button",
      title: "Stop this turn, and run this prompt next (Ctrl+Enter)",
      onclick: () => send("interrupt"),
    },
    "Interrupt",
  );
  const label = h("span");
  const submit = h("button.primary", {}, icon("send"), label);
  const element = h(
    "form.composer",
    { onsubmit: (event) => (event.preventDefault(), send("queue")) },
    slash.element,
    tray,
    input,
    h(
      "div.toolbar",
      {},
      iconButton("image", "Attach images", () => chooser.click()),
      chooser,
      options.element,
      h("div.buttons", {}, stop.element, interrupt, submit),
    ),
  );

  const blocks = () => [...images, ...(input.value.trim() ? [{ type: "text", text: input.value }] : [])];

  function refresh() {
    submit.disabled = !blocks().length;
    interrupt.hidden = !busy || submit.disabled;
    label.textContent = busy ? "Queue" : "Send";
    input.placeholder = busy
      ? "Queue a prompt for when this turn ends…"
      : "Write a prompt, or / for commands…";
  }

  function setImages(list) {
    images = list;
    inBrowser.set(IMAGES, list.length ? list : null);
    const remove = (image) => () => (setImages(images.filter((other) => other !== image)), input.focus());
    fill(
      tray,
      list.map((image, n) =>
        h(
          "div",
          {},
          picture(image, `Attached image ${n + 1}`),
          iconButton("close", `Remove image ${n + 1}`, remove(image)),
        ),
      ),
    );
    refresh();
  }

  function setText(words) {
    input.value = words;
    input.dispatchEvent(new Event("input"));
  }

  async function attach(files) {
    for (const file of [...files])
      await readImage(file).then((image) => setImages([...images, image]), complain);
  }

  function send(ifBusy) {
    if (!blocks().length) return;
    outbox.post({ sessionId, prompt: blocks(), ifBusy });
    setImages([]);
    setText("");
    input.focus();
    sent();
  }

  function grow() {
    if (CSS.supports("field-sizing", "content")) return;
    input.style.height = "auto";
    input.style.height = `${input.scrollHeight}px`;
  }

  input.addEventListener("input", () => {
    inBrowser.set(DRAFT, input.value || null);
    grow();
    refresh();
  });
  input.addEventListener("keydown", (event) => {
    if (event.isComposing) return;
    if (slash.handle(event)) return event.preventDefault();
    // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
    if (event.key !== "Enter" || event.shiftKey || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    send(event.ctrlKey || event.metaKey ? "interrupt" : "queue");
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

  input.value = inBrowser.get(DRAFT) ?? "";
  setImages(inBrowser.get(IMAGES) ?? []);
  requestAnimationFrame(grow);

  return {
    element,
    input,
    show(session) {
      busy = Boolean(session.turn);
      if (!busy && document.activeElement === stop.element) input.focus();
      stop.show(session);
      options.show(session.configOptions);
      refresh();
    },
    /** Adds a prompt to the draft. */
    restore(prompt) {
      setImages([...prompt.filter((block) => block.type === "image"), ...images]);
      setText([...prompt.map((block) => block.text), input.value].filter(Boolean).join("\n\n"));
      input.focus();
    },
  };
}
