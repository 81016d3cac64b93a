const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2z";
const PATHS = {
  alert: "M8 2.5l6 10.5H2zM8 6.5v3M8 11.3v.01",
  archive: "M2 3h12v3H2zM3 6v7h10V6M6.5 8.5h3",
  back: "M10 3L5 8l5 5",
  bell: "M4 7a4 4 0 0 1 8 0v2.5l1 2H3l1-2zM6.8 13.8h2.4",
  branch:
    "M4.5 2v8M4.5 10a1.8 1.8 0 1 0 0 3.6 1.8 1.8 0 0 0 0-3.6zM11.5 2.5a1.8 1.8 0 1 0 0 3.6 1.8 1.8 0 0 0 0-3.6zM11.5 6c0 3-7 1-7 4",
  check: "M3 8.5l3.2 3L13 4.5",
  chevron: "M6 4l4 4-4 4",
  clock: `${RING}M8 5v3l2 1.5`,
  close: "M4 4l8 8M12 4l-8 8",
  copy: "M6 6h7.5v7.5H6zM3.5 10h-1V2.5H10v1",
  diff: "M8 2.5v6M5 5.5h6M5 12.5h6",
  done: `${RING}M5.5 8.2l1.8 1.7 3.2-3.6`,
  down: "M8 3v10M4 9l4 4 4-4",
  edit: "M3 13l.7-3L11 2.7 13.3 5 6 12.3zM9.5 4.2l2.3 2.3",
  file: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  folder: "M2 3.5h4L7.5 5H14v7.5H2z",
  globe: `${RING}M2 8h12M8 2c-3 3.5-3 8.5 0 12M8 2c3 3.5 3 8.5 0 12`,
  half: `${RING}M8 2v12M8 5l2.5-2.3M8 8.5L12.5 4.2M8 12l5.8-5.4`,
  image: "M2.5 3h11v10h-11zM2.5 11l3.5-3.5 3 3L10.5 9l3 3M10.5 6v.01",
  info: `${RING}M8 7.5V11M8 5.2v.01`,
  key: "M5 8.2a2.8 2.8 0 1 0 0 5.6 2.8 2.8 0 0 0 0-5.6zM7 9l6.5-6.5M11 5l2 2",
  list: "M6 4h7.5M6 8h7.5M6 12h7.5M2.8 4v.01M2.8 8v.01M2.8 12v.01",
  more: "M3 7.5a.5.5 0 1 0 .01 0M8 7.5a.5.5 0 1 0 .01 0M13 7.5a.5.5 0 1 0 .01 0",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  plus: "M8 3v10M3 8h10",
  question: `${RING}M6.3 6.5c.2-2 3.5-1.8 3.4.1C9.6 7.8 8 7.7 8 9M8 11v.01`,
  repeat: "M2.5 7.5V7a3 3 0 0 1 3-3H13M11 2l2 2-2 2M13.5 8.5V9a3 3 0 0 1-3 3H3M5 14l-2-2 2-2",
  resume: "M13 8a5 5 0 1 1-1.5-3.6L13 6M13 2.8V6H9.8",
  ring: RING,
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zM10.3 10.3l3.2 3.2",
  send: "M8 13V3M4 7l4-4 4 4",
  shield: "M8 2l5 1.8V8c0 3-2.2 5-5 6-2.8-1-5-3-5-6V3.8z",
  spark: "M8 2c.5 3.5 2.5 5.5 6 6-3.5.5-5.5 2.5-6 6-.5-3.5-2.5-5.5-6-6 3.5-.5 5.5-2.5 6-6z",
  spinner: "M14 8a6 6 0 1 1-6-6",
  stop: "M4.5 4.5h7v7h-7z",
  terminal: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  tool: "M8 2l5.2 3v6L8 14l-5.2-3V5zM8 8v.01",
  trash: "M3 4.5h10M6.5 2.5h3M4.3 4.5l.6 9h6.2l.6-9",
  up: "M8 13V3M4 7l4-4 4 4",
  undo: "M3 8a5 5 0 1 0 1.5-3.6L3 6M3 2.8V6h3.2",
};

const SVG = "http://www.w3.org/2000/svg";

export const LOGO = new URL("icon.svg", import.meta.url).href;

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}
