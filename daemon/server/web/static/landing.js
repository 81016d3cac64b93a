// Landing a worktree's work on a branch, and what came of it.

import { longText } from "./content.js";
import { checkInput, dialog, EXACT, field, formDialog, given, inform } from "./controls.js";
import { h, withCode } from "./dom.js";
import { rpc } from "./rpc.js";
import { linkTo } from "./sessions.js";
import { inBrowser, inTab } from "./storage.js";
import { reveal, titleOf } from "./words.js";

const TITLES = { landed: "Landed", unchanged: "Nothing to land" };

function repair(session, { sessionId, into, squash, check, noCheck }) {
  formDialog({
    title: "Have the agent fix it?",
    body: h(
      "p",
      {},
      "A job has the agent put this right, and then lands the work under the agent's own summary. ",
      "If there is a check, and the fix passes it only by weakening a test, the work waits for your review.",
    ),
    action: "Fix and land",
    busy: "Starting…",
    submit: () => rpc.call("job.repair", { sessionId, into, squash, check, noCheck }),
    then({ jobId, message }) {
      if (jobId) location.hash = linkTo(session);
      else inform(withCode(reveal(message)));
    },
  });
}

function showOutcome(session, request, { outcome, message, output, prompt }) {
  const closing = (action) => () => (element.close(), action?.());
  const failed = !TITLES[outcome];
  const canAsk = prompt && session.state !== "archived";
  const element = dialog(
    TITLES[outcome] ?? "Nothing landed",
    h(
      "div.sheet",
      { tabindex: 0 },
      h(failed ? "p.caution" : "p", {}, withCode(reveal(message))),
      output && [
        h("h3", {}, outcome === "commit_failed" ? "What git said" : "The end of the check's output"),
        longText(output),
      ],
      h(
        "footer",
        {},
        failed
          ? h("button", { onclick: closing(() => land(session)) }, "Try again…")
          : h("button.primary", { onclick: closing() }, "Done"),
        canAsk &&
          h("button.primary", { onclick: closing(() => repair(session, request)) }, "Have the agent fix it…"),
      ),
    ),
    output ? ".roomy" : "",
  );
}

/** Until the work has landed, the form opens as it was last submitted. */
export function land(session) {
  const { sessionId, worktree, job } = session;
  const ATTEMPT = `landing.${sessionId}`;
  const earlier = inTab.get(ATTEMPT) ?? { into: job?.into, squash: job?.squash };
  const CHECK = `check.${worktree.repository}`;
  const origin = worktree.baseRef?.replace(/^refs\/(heads|remotes\/[^/]+)\//, "");
  const check = checkInput();
  check.value = (earlier.sessionId ? earlier.check : (job?.until ?? inBrowser.get(CHECK))) ?? "";
  const into = h("input", {
    ...EXACT,
    placeholder: origin ?? "A local branch",
    value: earlier.into,
  });
  const message = h("input", { placeholder: "The agent's summary", value: earlier.message });
  const squash = h("input", { type: "checkbox", checked: earlier.squash });
  let request;
  const show = (result) => {
    if (TITLES[result.outcome]) inTab.set(ATTEMPT, null);
    showOutcome(session, request, result);
  };
  formDialog({
    title: `Land “${titleOf(session)}”`,
    body: [
      h(
        "p",
        {},
        "The work, committed or not, is merged and checked in a copy. Only then does the branch move. Nothing is pushed.",
      ),
      field("Check", check, "A shell command that must pass on the merged files, such as make test."),
      h("div.pair", {}, field("Land on", into), field("Commit message", message)),
      h("label.check", {}, squash, "Squash into one commit"),
    ],
    action: "Land",
    busy: "Landing…",
    submit(signal) {
      inBrowser.set(CHECK, given(check));
      request = {
        sessionId,
        into: given(into),
        check: given(check),
        noCheck: !given(check),
        message: given(message),
        squash: squash.checked,
      };
      inTab.set(ATTEMPT, request);
      return rpc.call("session.land", request, signal);
    },
    then: show,
    tooLate: show,
  });
}

export function takeBack(session) {
  formDialog({
    title: "Take the last landing back?",
    body: h(
      "p",
      {},
      "The branch goes back to where it was before this session's last landing. ",
      "If it has moved on or been pushed, it gets a revert instead. The worktree keeps the work.",
    ),
    action: "Take back",
    busy: "Taking back…",
    submit: async () => {
      const { outcome, message } = await rpc.call("session.undoLanding", { sessionId: session.sessionId });
      if (outcome !== "taken_back") throw new Error(reveal(message));
      inform(withCode(reveal(message)));
    },
  });
}
