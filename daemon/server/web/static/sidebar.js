// The list of sessions, and what belongs to the page as a whole.

import { notificationButton } from "./attention.js";
import { iconButton, stateBadge } from "./controls.js";
import { createSession } from "./create.js";
import { batched, fill, h, keyedList } from "./dom.js";
import { icon, LOGO } from "./icons.js";
import { rpc } from "./rpc.js";
import { GROUPS, groupOf, linkTo, sessions } from "./sessions.js";
import { statusOf } from "./status.js";
import { inBrowser } from "./storage.js";
import { basename, memory, reveal, titleOf, usage } from "./words.js";

const ROWS = 200;
const THEMES = ["system", "light", "dark"];
const STATUS = { connecting: "Connecting…", open: "Connected", reconnecting: "Reconnecting…" };

function themeButton() {
  const button = iconButton("half", "", () =>
    apply(THEMES[(THEMES.indexOf(button.value) + 1) % THEMES.length]),
  );
  const apply = (theme) => {
    inBrowser.set("theme", (document.documentElement.dataset.theme = button.value = theme));
    button.title = button.ariaLabel = `Theme: ${theme}`;
  };
  apply(inBrowser.get("theme") ?? "system");
  return button;
}

/** Names what a waiting session needs. Its group's heading already says that it needs a person. */
function wish({ state, approvals }) {
  if (state === "waiting") return approvals.length ? "Approval" : "Question";
}

function drawRow({ heading, size, session, current }, old) {
  if (heading) return h("h2", {}, heading, h("span", {}, size));
  const row = old ?? h("a.row", { href: linkTo(session) });
  row.ariaCurrent = current ? "page" : null;
  const figures = [memory(session), usage(session)].filter(Boolean).join(" · ");
  return fill(
    row,
    h("span.name", {}, titleOf(session)),
    stateBadge(statusOf(session)[0], wish(session) ?? statusOf(session)[1]),
    h("span.detail", { title: session.cwd }, `${session.provider} · ${reveal(basename(session.cwd))}`),
    figures && h("span.detail", {}, figures),
  );
}

function moveFocus(event, stops) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !stops.includes(event.target)) return;
  event.preventDefault();
  stops[stops.indexOf(event.target) + step]?.focus();
}

export function sidebar() {
  let selected = null;
  let most = ROWS;
  const rows = h("div.rows");
  const note = h("p.hint");
  const showRows = keyedList(rows, {
    key: (row) => row.heading ?? row.session.sessionId,
    version: ({ size, session: s, current }) =>
      size ?? [current, titleOf(s), statusOf(s), wish(s), memory(s), usage(s)].join(),
    draw: drawRow,
  });

  const paint = batched(() => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = sessions.all().filter((session) => {
      const about = [titleOf(session), session.provider, session.cwd, session.sessionId]
        .join(" ")
        .toLowerCase();
      const visible = archived.checked || session.state !== "archived" || session.sessionId === selected;
      return visible && words.every((word) => about.includes(word));
    });
    const grouped = GROUPS.flatMap((heading, group) => {
      const members = found.filter((session) => groupOf(session) === group);
      const items = members.map((session) => ({ session, current: session.sessionId === selected }));
      return members.length ? [{ heading, size: members.length }, ...items] : [];
    });
    showRows(grouped.slice(0, most));
    more.hidden = grouped.length <= most;
    note.hidden = found.length > 0 || !sessions.loaded;
    note.textContent = filter.value ? "No session matches." : "No sessions yet. Start one with New.";
  });

  const filter = h("input", {
    type: "search",
    placeholder: "Filter sessions",
    "aria-label": "Filter sessions",
    oninput: paint,
  });
  const archived = h("input", { type: "checkbox", onchange: () => (sessions.includeArchived(), paint()) });
  const more = h("button.quiet", { hidden: true, onclick: () => ((most += ROWS), paint()) }, "Show more");
  const status = h("span.connection");
  const showStatus = () => (fill(status, STATUS[rpc.status]).dataset.status = rpc.status);

  const element = h(
    "nav.sidebar",
    {
      "aria-label": "Sessions",
      onkeydown: (event) => moveFocus(event, [filter, ...rows.querySelectorAll("a")]),
    },
    h(
      "div.brand",
      {},
      h("a", { href: "#", title: "Overview" }, h("img", { src: LOGO, alt: "" }), "Turnkeeper"),
      h("button", { "aria-label": "New session", onclick: createSession }, icon("plus"), "New"),
    ),
    h("div.filter", {}, icon("search"), filter),
    h("div.list", {}, rows, note, more),
    h(
      "div.foot",
      {},
      status,
      h("label.check", {}, archived, "Archived"),
      notificationButton(),
      themeButton(),
    ),
  );
  addEventListener("keydown", (event) => {
    if (event.key !== "k" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    filter.select();
  });
  rpc.on("status", showStatus);
  showStatus();
  sessions.watch(paint);
  return { element, select: (id) => ((selected = id), paint()) };
}
