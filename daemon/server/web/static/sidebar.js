// The list of sessions, and what belongs to the page as a whole.

import { notificationButton } from "./attention.js";
import { iconButton, stateBadge } from "./controls.js";
import { batched, fill, h, keyedList } from "./dom.js";
import { families, flatten, groupOfFamily, statusOfFamily } from "./family.js";
import { icon, LOGO } from "./icons.js";
import { rpc } from "./rpc.js";
import { searchResults } from "./search.js";
import { linkTo, sessions } from "./sessions.js";
import { createSession } from "./start.js";
import { GROUPS } from "./status.js";
import { inBrowser } from "./storage.js";
import { folderOf, memory, titleOf, turnOf, usage } from "./words.js";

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

/** A row's badge says what its group's heading does not: what is needed, or how far a job has got. */
function badgeOf(node) {
  const { state, approvals, job } = node.session;
  const [colour, name] = statusOfFamily(node);
  if (state === "waiting") return [colour, approvals.length ? "Approval" : "Question"];
  const counted = name === "Working" && job?.state === "running";
  return [colour, counted ? `Turn ${turnOf(job.turns, job)}` : name];
}

function drawRow(item, old) {
  const { heading, size, session, current, depth } = item;
  if (heading) return h("h2", {}, heading, h("span", {}, size));
  const row = old ?? h("a.row", { href: linkTo(session) });
  row.ariaCurrent = current ? "page" : null;
  if (depth) row.dataset.depth = Math.min(depth, 2);
  else delete row.dataset.depth;
  const figures = [memory(session), usage(session)].filter(Boolean).join(" · ");
  return fill(
    row,
    h("span.name", {}, titleOf(session)),
    stateBadge(...badgeOf(item)),
    h("span.detail", { title: session.cwd }, `${session.provider} · ${folderOf(session)}`),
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
  const hits = searchResults();
  const showRows = keyedList(rows, {
    key: (row) => row.heading ?? row.session.sessionId,
    version: (row) =>
      row.size ??
      [
        row.current,
        row.depth,
        badgeOf(row),
        ...[titleOf, folderOf, memory, usage].map((f) => f(row.session)),
        row.session.provider,
      ].join(),
    draw: drawRow,
  });

  const paint = batched(() => {
    const words = filter.value.toLowerCase().split(/\s+/);
    const found = sessions.all().filter((session) => {
      const { provider, cwd, sessionId, worktree, state } = session;
      const about = [titleOf(session), provider, cwd, sessionId, worktree?.name].join(" ").toLowerCase();
      const visible =
        archived.checked || filter.value.trim() || state !== "archived" || sessionId === selected;
      return visible && words.every((word) => about.includes(word));
    });
    const byGroup = Map.groupBy(families(found), groupOfFamily);
    const grouped = GROUPS.flatMap((heading, group) => {
      const members = (byGroup.get(group) ?? []).flatMap((root) => flatten(root));
      const items = members.map((node) => ({ ...node, current: node.session.sessionId === selected }));
      return members.length ? [{ heading, size: members.length }, ...items] : [];
    });
    showRows(grouped.slice(0, most));
    more.hidden = grouped.length <= most;
    note.hidden = found.length > 0 || !sessions.loaded || filter.value.trim() !== "";
    if (!note.hidden)
      note.textContent = sessions.hasArchived
        ? "Every session is archived. Tick Archived to see them."
        : "No sessions yet. Start one with New.";
  });

  const filter = h("input", {
    type: "search",
    maxlength: 1000,
    placeholder: "Search",
    "aria-label": "Search",
    oninput: () => (sessions.includeArchived(), paint(), hits.show(filter.value)),
  });
  const archived = h("input", { type: "checkbox", onchange: () => (sessions.includeArchived(), paint()) });
  const more = h("button.quiet", { hidden: true, onclick: () => ((most += ROWS), paint()) }, "Show more");
  // A phone has room for only one of these.
  const tabs = { overview: h("a", { href: "#" }, "Report"), list: h("a", { href: "#list" }, "Sessions") };
  const status = h("span.connection");
  const showStatus = () => (fill(status, STATUS[rpc.status]).dataset.status = rpc.status);

  const element = h(
    "nav.sidebar",
    {
      "aria-label": "Sessions",
      onkeydown: (event) => moveFocus(event, [filter, ...element.querySelectorAll(".list a")]),
    },
    h(
      "div.brand",
      {},
      h("a", { href: "#", title: "Overview" }, h("img", { src: LOGO, alt: "" }), "Turnkeeper"),
      h("button", { "aria-label": "New session", onclick: createSession }, icon("plus"), "New"),
    ),
    h("div.tabs", {}, Object.values(tabs)),
    h("div.filter", {}, icon("search"), filter),
    h("div.list", {}, rows, note, more, hits.element),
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
  const select = (view, id) => {
    for (const [name, tab] of Object.entries(tabs)) tab.ariaCurrent = name === view ? "page" : null;
    selected = id;
    paint();
  };
  return { element, select };
}
