// The panel that shows an open job with its budgets.

import { namesOf } from "./children.js";
import { now } from "./clock.js";
import { h, redrawn } from "./dom.js";
import { icon } from "./icons.js";
import { openJob } from "./status.js";
import { duration, moment, money, revealAll } from "./words.js";

function activity({ state, until, resumesAt, after }) {
  const check = until && h("code", {}, revealAll(until));
  switch (state) {
    case "checking":
      return ["Checking with ", check];
    case "pending":
      return ["Waiting for ", after ? namesOf(after) : "the turns ahead"];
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
function budgets(job) {
  const seconds = job.began ? Math.max(0, Math.floor(now() - job.began)) : 0;
  const price = (amount) => money({ ...job.cost, amount });
  const figure = (value) => value.toLocaleString("en");
  return [
    ["Turn", job.turns + job.otherTurns, job.maxTurns + job.otherTurns, figure],
    ["Time", seconds, job.maxTime, duration],
    ["Tokens", job.tokens ?? 0, job.maxTokens, figure],
    ["Cost", job.cost?.amount ?? 0, job.maxCost, price],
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
    showBudgets(budgets(job));
  };
  const clock = setInterval(paint, 1000);
  signal.addEventListener("abort", () => clearInterval(clock));
  return { element, show: (latest) => ((session = latest), paint()) };
}
