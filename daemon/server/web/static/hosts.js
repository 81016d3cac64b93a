// Letting a session's sandbox reach a host that it has refused.

import { complain } from "./controls.js";
import { h } from "./dom.js";
import { rpc } from "./rpc.js";
import { sessions } from "./sessions.js";

export function allowButton(sessionId, host) {
  const allowed = h("span.allowed", {}, "It is allowed now.");
  const isAllowed = () => sessions.get(sessionId)?.sandbox?.hosts.includes(host);
  if (isAllowed()) return allowed;
  // A conversation can be drawn before the sessions have been listed.
  sessions.find(sessionId).then(() => isAllowed() && button.replaceWith(allowed), complain);
  const onclick = () =>
    rpc
      .call("session.allow", { sessionId, allowHosts: [host] })
      .then(() => button.replaceWith(allowed), complain);
  const button = h("button.quiet.allow-host", { onclick, "aria-label": `Allow ${host}` }, "Allow it");
  return button;
}
