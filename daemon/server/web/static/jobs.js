// Jobs: the dialog that starts one, and the panel that shows an open one with its budgets.

import { now } from "./clock.js";
import { complain, EXACT, field, formDialog, given, selectOf } from "./controls.js";
import { h, redrawn } from "./dom.js";
import { icon } from "./icons.js";
import { newKey, rpc } from "./rpc.js";
import { openJob } from "./status.js";
import { inTab } from "./storage.js";
import { duration, moment, money, revealAll, textBlock } from "./words.js";

const number = (input, scale = 1) => (input.value ? input.valueAsNumber * scale : undefined);

async function limitChoices(session) {
  const { providers } = await rpc.call("provider.list");
  const others = providers.filter(({ name, available }) => available && name !== session.provider);
  return {
    wait: "Wait",
    fail: "Fail",
    ...Object.fromEntries(others.map(({ name }) => [`${name},wait`, `Hand over to ${name}`])),
  };
}

export async function startJob(session) {
  const choices = await limitChoices(session).catch(complain);
  if (!choices) return;
  const { sessionId, worktree } = session;
  const DRAFT = `job.${sessionId}`;
  const oninput = () => {
    inTab.set(DRAFT, given(prompt) && prompt.value);
    prompt.setCustomValidity(given(prompt) ? "" : "Say what is to be done.");
  };
  const prompt = h("textarea", { rows: 4, required: true, oninput }, inTab.get(DRAFT));
  const check = h("input", { ...EXACT, placeholder: "None", value: session.job?.until });
  const budget = (more) =>
    h("input", { type: "number", min: 1, max: 1e12, placeholder: "No limit", ...more });
  const turns = budget({ value: 10, required: true, placeholder: null });
  const [minutes, tokens, cost] = [budget(), budget(), budget({ min: 0.01, step: 0.01 })];
  const [onLimit, onCrash] = [selectOf(choices), selectOf({ continue: "Go on", fail: "Fail" })];
  const land = h("input", { type: "checkbox" });
  formDialog({
    title: "Start a job",
    body: [
      field("Task", prompt),
      field(
        "Check",
        check,
        "A shell command to run after each turn. Until it passes, its output is the next prompt.",
      ),
      h(
        "div.pair.narrow",
        { role: "group", "aria-label": "Budget" },
        field("Max turns", turns),
        field("Max minutes", minutes),
        field("Max tokens", tokens),
        field("Max cost", cost),
      ),
      h("div.pair", {}, field("At a usage limit", onLimit), field("After a crash", onCrash)),
      worktree && h("label.check", {}, land, "Land the work once it is done"),
      session.approve === "ask" &&
        h("p.hint", {}, "This session asks you for approvals, and the job waits for each."),
    ],
    action: "Start",
    busy: "Starting…",
    submit: () =>
      rpc.insist("job.start", {
        sessionId,
        prompt: [textBlock(prompt.value)],
        until: given(check),
        maxTurns: number(turns),
        maxTime: number(minutes, 60),
        maxTokens: number(tokens),
        maxCost: number(cost),
        onLimit: onLimit.value,
        onCrash: onCrash.value,
        land: land.checked || undefined,
        key: newKey(),
      }),
    then: () => inTab.set(DRAFT, null),
  });
}

function activity({ state, until, resumesAt }) {
  const check = until && h("code", {}, revealAll(until));
  switch (state) {
    case "checking":
      return ["Checking with ", check];
    case "pending":
      return "Waiting for the jobs that it follows";
    case "landing":
      return "Landing the work";
    case "waiting":
      return resumesAt ? `Waiting for a usage limit, until ${moment(resumesAt)}` : "Handing over";
    case "stopping":
      return "Stopping";
    default:
      return check ? ["Working until ", check, " passes"] : "Working";
  }
}

/** Each budget that the job has: its name, what is spent, the most, and both in words. */
function budgets(job, usage) {
  const seconds = job.began ? Math.max(0, Math.floor(now() - job.began)) : 0;
  const tokens = (usage.inputTokens ?? 0) + (usage.outputTokens ?? 0) - job.tokensBefore;
  const price = (amount) => money({ ...usage.cost, amount });
  const figure = (value) => value.toLocaleString("en");
  return [
    ["Turn", job.turns + job.otherTurns, job.maxTurns + job.otherTurns, figure],
    ["Time", seconds, job.maxTime, duration],
    ["Tokens", tokens, job.maxTokens, figure],
    ["Cost", (usage.cost?.amount ?? 0) - job.costBefore, job.maxCost, price],
  ]
    .filter(([, , most]) => most)
    .map(([name, spent, most, write]) => [name, spent, most, `${write(spent)} of ${write(most)}`]);
}

const drawBudget = ([name, value, max, words]) =>
  h(
    "div",
    {},
    h("span", {}, `${name} `, h("b", {}, words)),
    h("progress", { value, max, "aria-label": name }),
  );

export function jobPanel(signal) {
  let session;
  const [doing, meters] = [h("span.gist", { role: "status" }), h("div.budgets")];
  const element = h(
    "section.job",
    { hidden: true, "aria-label": "Job" },
    h("div.job-head", {}, icon("repeat"), h("strong", {}, "Job"), doing),
    meters,
  );
  const showActivity = redrawn(doing, activity);
  const showBudgets = redrawn(meters, (list) => list.map(drawBudget));
  const paint = () => {
    const job = session && openJob(session);
    element.hidden = !job;
    if (!job) return;
    showActivity(job);
    showBudgets(budgets(job, session.totalUsage ?? session.usage ?? {}));
  };
  const clock = setInterval(paint, 1000);
  signal.addEventListener("abort", () => clearInterval(clock));
  return { element, show: (latest) => ((session = latest), paint()) };
}
