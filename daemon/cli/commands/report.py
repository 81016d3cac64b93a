"""`report`: what the night's jobs came to. It is laid out for a terminal, and is Markdown in a pipe."""

import itertools
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from typing import cast

import click

from ....protocol import events
from ....protocol import methods as m
from ....protocol.spending import TotalUsage
from ....protocol.text import plural
from ..args.options import json_and_target, since_option
from ..connect.autostart import Target
from ..render.session_rows import money
from ..terminal.tables import count
from ..terminal.text import (
    Line,
    is_terminal,
    not_markdown,
    one_line,
    printable,
    show,
    show_json,
    show_rows,
    warn,
    wrapped,
)

#: Each group's heading, its words in the totals, and its colour.
_GROUPS = {
    "needs_you": ("Needs you", "for you", "yellow"),
    "ready": ("Ready to land", "ready to land", "cyan"),
    "working": ("Still working", "still working", ""),
    "landed": ("Landed", "landed", "green"),
    "over": ("Other jobs", "other", "dim"),
}
_LISTED, _QUOTED_LINES = 3, 6


class _Job(m.ReportedJob, total=False):
    host: str | None


def _some(words: list[str], total: int) -> str:
    return "; ".join(map(one_line, words[:_LISTED])) + f"; and {total - _LISTED:,} more" * (total > _LISTED)


def _verdict(job: _Job) -> str:
    if job["branch"]:
        return f"on {job['branch']}" + (f" as {job['commit'][:12]}" if job["commit"] else "")
    outcome = (job["outcome"] or ("waiting" if job["group"] == "needs_you" else "working")).replace("_", " ")
    return outcome if job["outcome"] in (None, "done") else f"{outcome} ({job['reason']})"


def _figures(job: _Job) -> str:
    diff, name = job["diff"], ":".join(filter(None, (job.get("host"), job["sessionId"])))
    size = (
        f"{plural(diff['files'], 'file')} +{diff['added']:,} -{diff['removed']:,}"
        if diff and diff["files"]
        else None
    )
    spent = money(job["cost"]) or (f"{count(job['tokens'])} tokens" if job["tokens"] else None)
    if spent and job["costLacks"]:
        spent = f"{spent} without {', '.join(job['costLacks'])}"
    return " · ".join(filter(None, (name, job["provider"], size, spent)))


def _details(job: _Job) -> Iterator[str]:
    # The message of `nothing_changed` only repeats the agent's last words.
    if job["unguarded"] or (job["outcome"] != "done" and job["reason"] != "nothing_changed"):
        yield one_line(job["message"])
    if left_out := job["leftOut"]:
        yield f"Left out of the landing: {one_line(left_out)}"
    if job["denials"]:
        yield f"Denied: {_some(job['denials'], job['denialCount'])}"
    if hosts := job["refusedHosts"]:
        yield f"Refused hosts: {_some(hosts, len(hosts))}"


def _last_words(job: _Job) -> list[str]:
    lines = [line for line in printable(job["lastWords"]).split("\n") if line.strip()]
    return ["…"] * (len(lines) > _QUOTED_LINES) + lines[-_QUOTED_LINES:]


def _next(target: Target, job: _Job) -> str | None:
    program = Target(host=job["host"]).program if job.get("host") else target.program
    if target.host and job.get("host", "") is None:
        program = 'turnkeeper --host ""'  # Otherwise TURNKEEPER_HOST would send it to that host.
    return f"{program} {shlex.join(job['next'])}" if job["next"] else None


def _summary(totals: m.Totals) -> str:
    groups = (
        f"{totals['groups'][name]:,} {words}"
        for name, (_, words, _) in _GROUPS.items()
        if name in totals["groups"]
    )
    text = f"{plural(sum(totals['groups'].values()), 'job')}: {', '.join(groups)}."
    if cost := " and ".join(filter(None, map(money, totals["costs"]))):
        unknown = f", not all known for {plural(totals['uncosted'], 'job')}" * bool(totals["uncosted"])
        text += f" Cost: {cost}{unknown}."
    return text + (f" Tokens: {count(totals['tokens'])}." if totals["tokens"] else "")


def _for_terminal(target: Target, jobs: list[_Job], totals: m.Totals) -> Iterator[Line | str]:
    for group, members in itertools.groupby(jobs, lambda job: job["group"]):
        heading, _, colour = _GROUPS[group]
        yield Line(heading, "bold")
        for job in members:
            yield Line(f"{one_line(job['title'] or job['sessionId'])}: {_verdict(job)}", colour, "  ")
            yield Line(_figures(job), "dim", "    ")
            yield from (Line(detail, "", "    ") for detail in _details(job))
            yield from (Line(line, "", "    │ ") for line in _last_words(job))
            if command := _next(target, job):
                yield Line(f"Next: {command}", "cyan", "    ")
            yield ""
    yield from (Line(row, "bold") for row in wrapped(_summary(totals), 0))


def _as_markdown(target: Target, jobs: list[_Job], totals: m.Totals) -> Iterator[str]:
    yield from ("# Report", "", not_markdown(_summary(totals)))
    for group, members in itertools.groupby(jobs, lambda job: job["group"]):
        yield from ("", f"## {_GROUPS[group][0]}")
        for job in members:
            yield from ("", f"### {not_markdown(job['title'] or job['sessionId'])}", "")
            yield from (f"- {not_markdown(text)}" for text in (_verdict(job), _figures(job), *_details(job)))
            if command := _next(target, job):
                yield f"- Next: `{command}`"
            if words := _last_words(job):
                yield from ("", *(f"> {not_markdown(line)}" for line in words))


def _together(reports: list[tuple[str | None, m.Report]], *, name_hosts: bool) -> tuple[list[_Job], m.Totals]:
    jobs = [
        cast(_Job, {**job, "host": host} if name_hosts else job)
        for host, one in reports
        for job in one["jobs"]
    ]
    parts = [one["totals"] for _, one in reports]
    usages = [events.Usage(cost=cost) for part in parts for cost in part["costs"]]
    total = TotalUsage.of([*usages, *(events.Usage(input_tokens=part["tokens"]) for part in parts)])
    totals = m.Totals(
        groups=dict(sum((Counter(part["groups"]) for part in parts), Counter())),
        tokens=total.input_tokens,
        costs=[*filter(None, [total.cost]), *(total.other_costs or ())],
        uncosted=sum(part["uncosted"] for part in parts),
    )
    return sorted(jobs, key=lambda job: list(_GROUPS).index(job["group"])), totals


@click.command()
@since_option("Only open jobs and those that ended in this time. Default: 24h, and all that wait for you.")
@click.option("--hosts", is_flag=True, help="Add the jobs of every host in the config's `hosts`.")
@json_and_target
def report(target: Target, since: float | None, hosts: bool, as_json: bool) -> None:
    """Say what needs you, what landed, and what it cost.

    In a pipe or a file, the report is Markdown.
    """
    if hosts:
        from ..connect.hosts import ask_all

        reports = list(ask_all(target, lambda client: client.call(m.JobReport(since))))
    else:
        with target.connect() as client:
            reports = [(None, client.call(m.JobReport(since)))]
    jobs, totals = _together(reports, name_hosts=hosts)
    if as_json:
        show_json({"jobs": jobs, "totals": totals})
    elif not jobs:
        show("No job is open, and none has ended in that time. --since looks further back.")
    elif is_terminal(sys.stdout):
        show(*_for_terminal(target, jobs, totals))
    else:
        show_rows(_as_markdown(target, jobs, totals))
    if more := sum(one["more"] for _, one in reports):
        warn(f"{plural(more, 'more job')} did not fit. Give a shorter --since.")
