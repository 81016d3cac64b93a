// Puts the page together, and shows what the address names: `#session=ID[&seq=N]`, or else the overview.
// On a phone, `#list` is the list of sessions.

import { retitle, watchForNeeds } from "./attention.js";
import { leaveDialogs } from "./controls.js";
import { conversation } from "./conversation.js";
import { fill, h, withCode } from "./dom.js";
import { Hit } from "./hit.js";
import { LOGO } from "./icons.js";
import { overview } from "./overview.js";
import { rpc } from "./rpc.js";
import { sessions } from "./sessions.js";
import { sidebar } from "./sidebar.js";
import { inBrowser, inTab } from "./storage.js";
import { watchWorktrees } from "./unlanded.js";

const address = () => new URLSearchParams(location.hash.slice(1));

/** The link's code is taken out of the address at once, so that it is never bookmarked or copied. */
function takeLink() {
  const link = address();
  if (link.has("folder")) inTab.set("folder", link.get("folder"));
  const session = link.get("session");
  history.replaceState(null, "", session ? `#${new URLSearchParams({ session })}` : location.pathname);
  return link.get("code");
}

const REVOKED = "This browser's access was revoked, or the daemon has a new token. Its drafts are erased.";

function gate(hadCode) {
  const command = h("pre", {}, "turnkeeper web");
  const [title, ...body] =
    rpc.status === "forbidden"
      ? [
          "The daemon turned this page away",
          h("p", {}, withCode(rpc.advice)),
          h("p.hint", {}, `This page's origin is ${location.origin}.`),
        ]
      : [
          hadCode ? "That link has expired" : "Sign in from your terminal",
          rpc.revoked && h("p", { role: "alert" }, REVOKED),
          h(
            "p",
            {},
            hadCode
              ? "A link works once, for five minutes. Make a new one:"
              : "This opens a link that signs your browser in:",
          ),
          command,
          h("p.hint", {}, "For another browser or device, add --print."),
        ];
  return h("main.empty.gate", {}, h("img", { src: LOGO, alt: "" }), h("h1", {}, title), body);
}

const code = takeLink();
rpc.run(code);
const banner = h("div.banner", { role: "status" });
const stage = h("div.stage");
const main = h("main", {}, stage);
const list = sidebar();
const skip = h(
  "button.skip",
  { onclick: () => stage.querySelector("textarea, h1")?.focus() },
  "Skip the list of sessions",
);
const app = h("div.app", {}, banner, list.element, main);
list.element.prepend(skip);

let leave = new AbortController();

function route(event) {
  if (address().has("code")) return location.reload();
  const id = address().get("session");
  leaveDialogs();
  leave.abort();
  leave = new AbortController();
  app.dataset.view = id ? "session" : address().has("list") ? "list" : "overview";
  list.select(app.dataset.view, id);
  const seq = Number(address().get("seq"));
  const hit = Number.isSafeInteger(seq) && seq > 0 ? new Hit(seq, address().get("words") ?? "") : null;
  fill(stage, id ? conversation(id, leave.signal, hit) : overview(leave.signal));
  sessions.watch(() => retitle(sessions.get(id)), leave.signal);
  // On a phone, focusing the composer would cover the conversation with a keyboard.
  if (event && id) stage.querySelector(matchMedia("(pointer: fine)").matches ? "textarea" : "h1").focus();
}

let welcomed = false;

rpc.on("status", () => {
  if (rpc.status === "signed-out" || rpc.status === "forbidden") {
    leave.abort();
    document.title = "Sign in · Turnkeeper";
    leaveDialogs();
    app.replaceWith(gate(code && !welcomed));
    // The new link may open in another tab, so reload when any tab stores a credential.
    inBrowser.watch("credential", () => location.reload());
    return;
  }
  welcomed ||= rpc.status === "open";
  const retry = h("button", { onclick: () => rpc.retryNow() }, "Try now");
  fill(
    banner,
    rpc.status === "reconnecting" && [
      h("span", {}, "Reconnecting to the daemon… Nothing that you type is lost."),
      retry,
    ],
  );
});

addEventListener("hashchange", route);
addEventListener("online", () => rpc.retryNow());
addEventListener("visibilitychange", () => rpc.retryNow());
document.body.prepend(app);
watchForNeeds();
watchWorktrees();
route();
