// What the last day's jobs came to, what they cost, and what is left of each plan.

import { h, redrawn } from "./dom.js";
import { rpc } from "./rpc.js";
import { sessions } from "./sessions.js";
import { count, moment, money, reveal } from "./words.js";

/** The shortest time between two readings, and the time between them while nothing ends, in ms. */
const [REST, EVERY] = [500, 60_000];

/** Changes when any work ends or lands, and not as an agent streams. */
const stamp = () =>
  sessions
    .all()
    .map((one) => one.working || one.lastSeq)
    .join();

/** Calls `listener` with the daemon's report and its `plans`, now and whenever they may have changed. */
export function watchReport(listener, signal) {
  let [read, reading] = [null, false];
  async function update() {
    if (reading || signal.aborted || !sessions.loaded || read === stamp()) return;
    [read, reading] = [stamp(), true];
    try {
      const [report, { plans }] = await Promise.all([
        rpc.insist("job.report", { since: Date.now() / 1000 - 24 * 3600 }),
        rpc.insist("usage.get"),
      ]);
      listener({ ...report, plans });
    } catch (error) {
      listener({ jobs: [], plans: [], error });
    }
    setTimeout(() => ((reading = false), update()), REST);
  }
  const timer = setInterval(() => document.hidden || ((read = null), update()), EVERY);
  signal.addEventListener("abort", () => clearInterval(timer));
  sessions.watch(update, signal);
}

/** The figures of one job. */
export const jobFigures = ({ diff, cost, tokens, denialCount }) =>
  [
    diff?.files && `${count(diff.files, "file")}, +${diff.added} −${diff.removed}`,
    denialCount && `${count(denialCount, "call")} denied`,
    cost ? money(cost) : tokens && count(tokens, "token"),
  ]
    .filter(Boolean)
    .join(" · ");

function drawCost({ groups, costs, tokens, uncosted }) {
  const jobs = Object.values(groups).reduce((sum, size) => sum + size, 0);
  const notes = [tokens && count(tokens, "token"), uncosted && `${count(uncosted, "job")} reported no cost`];
  return (
    jobs > 0 &&
    h(
      "div.tile",
      {},
      h("span", {}, `${count(jobs, "job")} in the last 24 hours`),
      h("b", {}, costs.map(money).join(" + ") || "Cost unknown"),
      h("span", {}, notes.filter(Boolean).join(" · ")),
    )
  );
}

const drawWindow = ({ name, used, resetsAt, seenAt }) =>
  h(
    "div",
    { title: `As reported at ${moment(seenAt)}` },
    `${reveal(name)}: ${Math.round(100 * used)}% used`,
    resetsAt && `, resets ${moment(resetsAt)}`,
    h("progress", { value: used, "aria-label": `Used of ${name}` }),
  );

const drawPlan = ({ provider, windows, limitedUntil }) =>
  (windows.length > 0 || limitedUntil) &&
  h(
    "div.tile",
    {},
    h("strong", {}, provider),
    limitedUntil && h("span.caution", {}, `At its limit until ${moment(limitedUntil)}`),
    h("div.budgets", {}, windows.map(drawWindow)),
  );

export function spendingTiles() {
  const element = h("div.tiles");
  const show = redrawn(element, (totals, plans) => [totals && drawCost(totals), plans.map(drawPlan)]);
  return { element, show: ({ totals, plans }) => show(totals, plans) };
}
