// Says when a session needs a person: in the tab's title, to screen readers, and by a notification.

import { iconButton } from "./controls.js";
import { h } from "./dom.js";
import { icon } from "./icons.js";
import { rpc } from "./rpc.js";
import { linkTo, sessions } from "./sessions.js";
import { needsPerson, needsYou } from "./status.js";
import { reveal, titleOf } from "./words.js";

const spoken = h("div.unseen", { role: "status" });
/** For each session: what it last needed from the user, and the notification that said so. */
const told = new Map();

export function retitle(current) {
  const waiting = sessions.all().filter(needsYou).length;
  const name = current ? `${titleOf(current)} · Turnkeeper` : "Turnkeeper";
  document.title = waiting ? `(${waiting}) Needs you · ${name}` : name;
}

function want({ approvals: [approval], questions: [question] }) {
  if (approval) return [approval.approvalId, `Approve: ${approval.title ?? "a tool call"}`];
  if (question) return [question.questionId, question.message ?? "It has a question."];
  return ["stuck", "Its agent could not be killed."];
}

function notify(session, body) {
  if (document.hasFocus() || window.Notification?.permission !== "granted") return null;
  try {
    // Tabs use the same tag, so the browser shows only one notification.
    const notification = new Notification(`${titleOf(session)} needs you`, { body, tag: session.sessionId });
    notification.onclick = () => {
      window.focus();
      location.hash = linkTo(session);
    };
    return notification;
  } catch {
    return null; // Phones allow notifications only from a service worker.
  }
}

export function watchForNeeds() {
  document.body.append(spoken);
  rpc.on("status", () => rpc.revoked && spoken.remove());
  sessions.watch(() => {
    const needy = new Map(
      sessions
        .all()
        .filter(needsPerson)
        .map((session) => [session.sessionId, session]),
    );
    for (const [id, { notification }] of told) {
      if (needy.has(id)) continue;
      notification?.close();
      told.delete(id);
    }
    for (const [id, session] of needy) {
      const [what, words] = want(session);
      if (told.get(id)?.what === what) continue;
      const body = reveal(words.slice(0, 200));
      spoken.textContent = `${titleOf(session)} needs you. ${body}`;
      told.set(id, { what, notification: notify(session, body) });
    }
  });
}

/** The link from a session back to the list, for a phone. It counts the other sessions that need a person. */
export function backLink(sessionId, signal) {
  const badge = h("span.badge");
  const link = h("a.button.quiet.square.back", { href: "#list" }, icon("back"), badge);
  sessions.watch(() => {
    const others = sessions.all().filter((one) => one.sessionId !== sessionId && needsYou(one)).length;
    [badge.textContent, badge.hidden] = [others, !others];
    link.ariaLabel = others
      ? `All sessions: ${others} ${others === 1 ? "needs" : "need"} you`
      : "All sessions";
  }, signal);
  return link;
}

/** A button that asks to allow notifications. It is hidden once the user has allowed or blocked them. */
export function notificationButton() {
  const button = iconButton("bell", "Notify me when an agent needs me", async () => {
    button.hidden = (await Notification.requestPermission()) !== "default";
  });
  button.hidden = window.Notification?.permission !== "default";
  return button;
}
