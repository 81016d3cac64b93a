"""`ls`: which sessions need a person, which have failed, and which hold work that has yet to land."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any, get_args

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.text import JsonObject, clip
from ..args.lookup import awake_sessions, provider_option, session_pages, with_unlanded
from ..args.options import here_option, json_and_target, since_option
from ..connect.autostart import Target
from ..render.session_rows import ELASTIC, FIGURES, row, since_active, under_parents
from ..terminal.tables import Table
from ..terminal.text import Line, hint, is_terminal, show_json_array, show_rows

_HEADINGS = ("ID", "STATE", "PROVIDER", "TITLE", "ACTIVE", *FIGURES, "WORKTREE", "WORK", "STATUS")
_OPTIONAL = ("TOKENS", "CONTEXT", "COST", "MEMORY", "PROVIDER", "ACTIVE", "WORKTREE")
#: How long one listing waits for git in all. A worktree that has not been examined by then is `unknown`.
_GIT_SECONDS, _GIT_SECONDS_OF_A_HOST = 5, 2


def _work(session: JsonObject) -> Line:
    if not session["worktree"]:
        return Line("-")
    if session["turn"]:
        return Line("changing", "dim")
    if "unlanded" not in session:
        return Line("unknown", "dim")
    if session["unlanded"]:
        return Line("unlanded", "yellow")
    return Line("landed", "green") if session["landed"] else Line("clean", "dim")


def _row(session: JsonObject, depth: int, headings: Iterable[str]) -> list[Line | str]:
    cells = row(session)
    if depth:
        cells["TITLE"] = f"{'│ ' * (depth - 1)}└ {cells['TITLE']}"
    cells["ACTIVE"], cells["WORK"] = since_active(session), _work(session)
    cells["WORKTREE"] = clip(session["worktree"]["name"], 24) if session["worktree"] else "-"
    cells["HOST"] = session.get("host") or "local"
    return [cells[heading] for heading in headings]


def _examined(
    client: Client, pages: Iterable[list[JsonObject]], seconds: float
) -> Iterator[list[JsonObject]]:
    """Add `unlanded` to the sessions that have a worktree and no turn, for as long as there is time."""
    for page in pages:
        if seconds > 0:
            began = time.monotonic()
            with_unlanded(client, [session for session in page if not session["turn"]], seconds)
            seconds -= time.monotonic() - began
        yield page


def _newest(client: Client, filters: dict[str, Any]) -> tuple[list[JsonObject], bool]:
    """Returns the first page plus any older sessions that are awake, and whether there are more pages."""
    page = client.call(m.SessionList(**filters))
    awake = awake_sessions(client, **filters) if page["cursor"] else []
    return list({s["sessionId"]: s for s in [*page["sessions"], *awake]}.values()), bool(page["cursor"])


def _on_all_hosts(
    target: Target, listing: Callable[[Client], Iterable[list[JsonObject]]]
) -> list[JsonObject]:
    from ..connect.hosts import ask_all

    answers = ask_all(target, lambda client: [session for page in listing(client) for session in page])
    return [{"host": host, **session} for host, sessions in answers for session in sessions]


def _show_table(pages: Iterable[list[JsonObject]], *, only_page: bool, hosts: bool) -> int:
    """Returns the number of sessions. Each page is printed as it comes."""
    table, total = None, 0
    for page in pages:
        if table is None:
            has_work = not only_page or any(session["worktree"] for session in page)
            headings = [heading for heading in _HEADINGS if has_work or not heading.startswith("WORK")]
            table = Table(["HOST"] * hosts + headings, elastic=ELASTIC, optional=_OPTIONAL)
        show_rows(table.lines([_row(*member, table.headings) for member in under_parents(page)]))
        total += len(page)
    return total


@click.command()
@click.option("-a", "--all", "archived", is_flag=True, help="Include old and archived sessions.")
@click.option("-q", "--quiet", is_flag=True, help="Print only the ids.")
@click.option("--failed", is_flag=True, help="Only those whose last turn or job went wrong.")
@click.option("--unlanded", is_flag=True, help="Only those whose worktree holds work that has yet to land.")
@since_option("Only those that were active in this time.")
@here_option("Only the sessions of this repository, or else of this folder.")
@click.option(
    "--state", type=click.Choice(get_args(m.SessionState), case_sensitive=False), help="Only these."
)
@provider_option("Only this provider's sessions.")
@click.option("--hosts", is_flag=True, help="Add the sessions of every host in the config's `hosts`.")
@json_and_target
def ls(target: Target, quiet: bool, unlanded: bool, hosts: bool, as_json: bool, **given: Any) -> None:
    """List sessions, newest first, with children under their parent."""
    filters, more = {name: value for name, value in given.items() if value}, False
    whole = as_json or quiet or unlanded or bool(filters.keys() & {"archived", "state", "provider"})

    def listing(client: Client) -> Iterable[list[JsonObject]]:
        nonlocal more
        pages: Iterable[list[JsonObject]] = session_pages(client, **filters)
        if not whole:
            newest, has_more = _newest(client, filters)
            pages, more = [newest], more or has_more
        if unlanded:
            return ([s for s in with_unlanded(client, page) if s.get("unlanded")] for page in pages)
        seconds = _GIT_SECONDS_OF_A_HOST if hosts else _GIT_SECONDS
        return _examined(client, pages, seconds) if as_json or not quiet else pages

    with ExitStack() as stack:
        pages = [_on_all_hosts(target, listing)] if hosts else listing(stack.enter_context(target.connect()))
        if as_json:
            show_json_array(pages)
        elif quiet:
            for page in pages:
                show_rows(":".join(filter(None, (one.get("host"), one["sessionId"]))) for one in page)
        elif (
            not _show_table(pages, only_page=hosts or not whole, hosts=hosts)
            and not (filters or unlanded)
            and is_terminal(sys.stdout)
        ):
            hint('Start a session with: turnkeeper run "PROMPT"')
    if more:
        hint("Older suspended sessions are left out. --all lists them.")
