"""`prune`: deletes old sessions."""

import re
import time
from collections.abc import Callable
from contextlib import suppress

import click

from ....protocol import methods as m
from ....protocol.client import Client, Unreachable
from ....protocol.errors import Refused
from ....protocol.text import plural
from ..args.new_session import busy
from ..args.options import here_option, json_and_target, read_age
from ..connect.autostart import Target
from ..terminal.tables import disk_size, show_table, span
from ..terminal.text import Line, ignore_broken_pipe, show, show_json

#: How many of the deleted sessions are named. A dry run names all that the daemon does.
_NAMED = 20


def _read_age(context: click.Context, parameter: click.Parameter, text: str) -> float | None:
    # Elsewhere a bare number is seconds. Here, mistaking it for days would delete nearly everything.
    if re.fullmatch(r"[\d.]*[1-9][\d.]*", text.strip()):
        raise click.BadParameter(f"{text!r} needs a unit, as in {text.strip()}d for days.")
    if (age := read_age(context, parameter, text)) and age < 0:
        raise click.BadParameter(f"{text!r} is in the future.")
    return age


def _show_some(headings: list[str], rows: list[list[str]], total: int) -> None:
    if rows:
        show_table(headings, rows, elastic=["TITLE", "WHY"])
    if total > len(rows):
        show(Line(f"… and {total - len(rows):,} more", "dim"))


def in_trash(trash: m.Trashed) -> str:
    more = f" and {trash['count'] - _NAMED:,} more" * (trash["count"] > _NAMED)
    return f"Kept in the trash, in {trash['path']}: {', '.join(trash['files'][:_NAMED])}{more}."


def _report(result: m.Pruned, dry_run: bool) -> None:
    if count := result["prunedCount"]:
        delete, free = ("Would delete", "free") if dry_run else ("Deleted", "freed")
        freed = f"{free} about {disk_size(result['bytes'])}"
        show(Line(f"{delete} {plural(count, 'session')}, and {freed}:", "bold"))
        rows = [
            [
                one["sessionId"],
                one["title"] or "-",
                span(time.time() - one["lastActive"]),
                disk_size(one["bytes"]),
            ]
            for one in result["pruned"][: None if dry_run else _NAMED]
        ]
        _show_some(["ID", "TITLE", "ACTIVE", "SIZE"], rows, count)
        show(*(Line(in_trash(one["trash"]), "yellow") for one in result["pruned"] if "trash" in one))
    else:
        show("No session can be deleted." if result["sparedCount"] else "No session is that old.")
    if count := result["sparedCount"]:
        show("", Line(f"{'Would spare' if dry_run else 'Spared'} {plural(count, 'session')}:", "bold"))
        rows = [[one["sessionId"], one["title"] or "-", one["why"]] for one in result["spared"]]
        _show_some(["ID", "TITLE", "WHY"], rows, count)


def _progress(client: Client) -> Callable[[], str]:
    def count() -> int:
        return sum(client.call(m.SessionCount())["states"].values())

    def describe() -> str:
        with suppress(Refused, Unreachable):  # The pruning itself will say what is wrong.
            return f": {plural(max(0, before - count()), 'session')} deleted"
        return ""

    before = count()
    return describe


@click.command()
@click.option(
    "--older-than",
    required=True,
    metavar="TIME",
    callback=_read_age,
    help="Inactive for this long. As in 12h, 30d or 2026-03-01.",
)
@click.option("-n", "--dry-run", is_flag=True, help="Only say what would be deleted.")
@here_option("Only the sessions of this repository, or else of this folder.")
@json_and_target
def prune(target: Target, older_than: float, dry_run: bool, within: list[str] | None, as_json: bool) -> None:
    """Delete old sessions, with their history and their worktrees.

    A session is spared if it is awake, has an open job or queued prompts, or holds unlanded work. So are
    a parent and the child that it waits for.
    """
    with (
        target.connect() as client,
        target.connect() as counter,
        busy("Looking") if dry_run else busy("Pruning", _progress(counter)),
    ):
        result = client.call(m.SessionPrune(older_than, dry_run, within))
    with ignore_broken_pipe():
        show_json(result) if as_json else _report(result, dry_run)
