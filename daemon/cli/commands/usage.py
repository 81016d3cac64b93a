"""`usage`: what has been spent, and what is left of each plan."""

import time

import click

from ....protocol import methods as m
from ....protocol.job_text import local_time
from ..args.options import json_and_target, since_option
from ..connect.autostart import Target
from ..render.session_rows import UNKNOWN, money
from ..terminal.tables import count, show_table, span
from ..terminal.text import Line, hint, show_json, show_rows


def _spending_row(spent: m.Spending) -> list[str]:
    tokens = (
        UNKNOWN if number is None else count(number)
        for number in (spent["inputTokens"], spent["outputTokens"])
    )
    cost = " and ".join(filter(None, map(money, spent["costs"]))) or UNKNOWN
    lacking = [
        f"no {what} from {', '.join(providers)}"
        for what, providers, shown in [
            ("tokens", spent["withoutTokens"], spent["inputTokens"]),
            ("cost", spent["withoutCost"], spent["costs"]),
        ]
        if providers and shown
    ]
    return [spent["name"], str(spent["turns"]), *tokens, cost, "; ".join(lacking)]


def _plan_rows(plan: m.Plan, name: str) -> list[list[Line | str]]:
    reserve, rows = f"{plan['reserve']:.0%}" if plan["reserve"] else "", []
    for window in plan["windows"]:
        used = Line(
            f"{window['used']:.0%}", "yellow" if round(1 - window["used"], 6) < plan["reserve"] else ""
        )
        resets = local_time(window["resetsAt"]) if window["resetsAt"] else UNKNOWN
        row: list[Line | str] = [name, window["name"], used, reserve, resets]
        rows.append([*row, f"{span(time.time() - window['seenAt'])} ago"])
    if until := plan["limitedUntil"]:
        rows.append([name, "", Line("limited", "red"), "", local_time(until), ""])
    return rows or [[name, "", UNKNOWN, reserve, "", ""]]


@click.command()
@since_option("Add up only what was spent in this time.")
@click.option(
    "--by",
    type=click.Choice(m.USAGE_GROUPS, case_sensitive=False),
    default="provider",
    help="What to give a row to. Default: provider.",
)
@json_and_target
def usage(target: Target, since: float | None, by: str, as_json: bool) -> None:
    """Add up tokens and cost, and show how much of each plan is used.

    Deleted sessions count too. Every figure is as an agent reported it.
    """
    with target.connect() as client:
        result = client.call(m.UsageGet(since, by))
    if as_json:
        show_json(result)
        return
    if groups := result["groups"]:
        rows = list(map(_spending_row, [*groups, result["total"]] if groups[1:] else groups))
        headings = [by.upper(), "TURNS", "TOKENS IN", "TOKENS OUT", "COST", "LACKS"]
        columns = len(headings) - (not any(row[-1] for row in rows))
        show_table(headings[:columns], [row[:columns] for row in rows])
    else:
        hint("Nothing has been spent in that time." if since else "Nothing has been spent yet.")
    if plans := result["plans"]:
        providers, lines = [plan["provider"] for plan in plans], []
        for plan in plans:
            login = f" ({plan['account']})" if providers.count(plan["provider"]) > 1 else ""
            lines += _plan_rows(plan, plan["provider"] + login)
        show_rows([""])
        show_table(["PLAN", "WINDOW", "USED", "RESERVE", "RESETS", "READ"], lines)
