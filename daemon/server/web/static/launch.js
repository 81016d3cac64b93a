// Turns options of `run`, as a form or the config's `[[defaults]]` give them, into requests.

import { newKey } from "./rpc.js";
import { textBlock } from "./words.js";

/** The options that mean nothing away from a terminal. */
const TERMINAL = ["detach", "json", "result_json", "keep"];
const UNITS = { ms: 0.001, "": 1, s: 1, m: 60, h: 3600, d: 86400, w: 604800 };

export const listOf = (value) => [value ?? []].flat();

/** The seconds in a time such as 90, "90s" or "30m". NaN if it is no time. */
export function secondsOf(time) {
  const [, amount, unit] = `${time}`.toLowerCase().match(/^\s*([\d.]+)\s*(ms|[smhdw]?)\s*$/) ?? [];
  return amount * UNITS[unit];
}

/** Takes a table, or a list of NAME=VALUE. */
const tableOf = (value) =>
  Object.fromEntries(
    value?.constructor === Object
      ? Object.entries(value).map(([name, one]) => [name, `${one}`])
      : listOf(value).map((pair) => `${pair}`.split(/=(.*)/s, 2)),
  );

const some = (value) => (listOf(value).length ? listOf(value) : undefined);
const truthOr = (word) => (/^(true|false)$/i.test(word) ? word.toLowerCase() === "true" : word);

function sessionRequest(take) {
  const [branch, base, sandbox] = [take("branch"), take("base"), take("sandbox")];
  const [name, hosts, ports] = [take("worktree") ?? branch, take("allow_host"), take("allow_port")];
  const settings = Object.entries(tableOf(take("set"))).map(([id, value]) => [id, truthOr(value)]);
  const named = ["model", "mode"].map((id) => [id, take(id)]).filter(([, value]) => value);
  return {
    provider: take("provider"),
    cwd: take("cwd"),
    title: take("title"),
    config: Object.fromEntries([...settings, ...named]),
    approve: take("approve"),
    worktree: name && { name, base, branch },
    delegate: take("delegate"),
    sandbox,
    ...(sandbox && { allowHosts: some(hosts), allowPorts: some(ports)?.map(Number) }),
    setEnv: tableOf(take("env")),
    passEnv: some(take("pass_env")),
    key: newKey(),
  };
}

function jobRequest(take) {
  const amount = (name, read = Number) => {
    const value = take(name);
    if (value !== undefined && !(read(value) > 0)) throw new Error(`\`${name}\` cannot be ${value}.`);
    return value && read(value);
  };
  const [task, until, land] = [take("task"), take("until"), take("land")];
  const [protect, unprotect, squash, into] = ["protect", "unprotect", "squash", "into"].map(take);
  const times = [amount("max_time", secondsOf), amount("timeout", secondsOf)].filter(Boolean);
  const settings = {
    until,
    ...(until && { protect: some(protect), unprotect: some(unprotect) }),
    maxTurns: amount("max_turns"),
    maxTime: times.length ? Math.min(...times) : undefined,
    maxTokens: amount("max_tokens"),
    maxCost: amount("max_cost"),
    onLimit: some(take("on_limit"))?.join(),
    onCrash: take("on_crash"),
    after: some(take("after")),
    ...(land && { land, squash, into }),
  };
  return task && { settings, job: { ...settings, prompt: [textBlock(task)], key: newKey() } };
}

/** The parameters of `session.create` and, given a task, of `job.start`. An unknown option is an error. */
export function requestsFor(options) {
  const unused = new Set(Object.keys(options));
  const take = (name) => (unused.delete(name), options[name] ?? undefined);
  const session = sessionRequest(take);
  const { settings, job } = jobRequest(take) || {};
  for (const name of ["profile", ...TERMINAL]) take(name);
  for (const name of unused)
    throw new Error(`The console cannot use the default \`${name}\`. Run \`turnkeeper config check\`.`);
  return { session: { ...session, forJob: settings }, job };
}
