"""The options of `run` and `send` that make a job of the prompt."""

import math
from typing import Any

import click
from click.shell_completion import CompletionItem

from ....protocol.jobs import JobSettings
from .completion import complete_branch
from .lookup import complete_provider, complete_session
from .options import combined, list_option, read_seconds


def _amount(_: click.Context, __: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < math.inf:
        raise click.BadParameter(f"{amount:g} is not an amount above 0.")
    return amount


def _complete_step(context: click.Context, parameter: click.Parameter, begun: str) -> list[CompletionItem]:
    before, comma, last = begun.rpartition(",")
    words = [word for word in ("fail", "wait") if word.startswith(last)]
    words += (item.value for item in complete_provider(context, parameter, last))
    return [CompletionItem(before + comma + word) for word in words]


_COUNT = click.IntRange(min=1)
job_options = combined(
    click.option("--until", metavar="COMMAND", help="Keep prompting until this shell command succeeds."),
    click.option("--max-turns", type=_COUNT, metavar="N", help="End the job after N turns. Default: 10."),
    click.option("--max-time", callback=read_seconds, metavar="TIME", help="End the job after this long."),
    click.option("--max-tokens", type=_COUNT, metavar="N", help="End the job once it has used N tokens."),
    click.option(
        "--max-cost",
        type=float,
        callback=_amount,
        metavar="AMOUNT",
        help="End the job once it has cost this.",
    ),
    list_option(
        "--on-limit",
        metavar="STEP,...",
        shell_complete=_complete_step,
        help="At a usage limit: fail, wait, or hand over to providers, as in codex,wait. Default: fail.",
    ),
    click.option(
        "--on-crash",
        type=click.Choice(["fail", "continue"], case_sensitive=False),
        help="If the agent or the daemon dies in a turn. Default: fail.",
    ),
    click.option("--land", is_flag=True, default=None, help="When it is done, land the worktree's work."),
    click.option(
        "--squash", is_flag=True, default=None, help="With --land: make one commit of all the work."
    ),
    click.option("--into", metavar="BRANCH", shell_complete=complete_branch, help="With --land: the branch."),
    list_option(
        "--after",
        metavar="SESSION",
        shell_complete=complete_session,
        help="Start from that session's work, once its job is done. May be repeated.",
    ),
    list_option("--protect", metavar="GLOB", help="Count these among the check's files. May be repeated."),
    list_option("--unprotect", metavar="GLOB", help="Let the job change these files of the check's."),
)


def job_settings(options: dict[str, Any]) -> JobSettings | None:
    """None unless some option asks for a job. Raises `ValueError` as a method's class does."""
    given = {name: options[name] for name in JobSettings().settings() if options[name] is not None}
    if "on_limit" in given:
        given["on_limit"] = ",".join(given["on_limit"])
    if options["detach"] and options["timeout"]:  # This command will not be there to stop the turn.
        given["max_time"] = min(options["timeout"], given.get("max_time", math.inf))
    if not given:
        return None
    (settings := JobSettings(**given)).check_settings()
    return settings
