"""`search`: finds old work by its words."""

import sys
from itertools import groupby
from operator import itemgetter
from typing import Any

import click

from ....protocol import methods as m
from ..args.lookup import complete_session, find_id, provider_option
from ..args.options import here_option, json_and_target, since_option
from ..connect.autostart import Target
from ..terminal.tables import timestamp
from ..terminal.text import (
    cells,
    fitted,
    hint,
    one_line,
    painted,
    printable,
    show_json,
    show_rows,
    terminal_size,
    warn,
)

#: How long to wait for an index that is behind.
_WAIT_SECONDS = 5


def _hit_row(hit: m.Hit) -> str:
    start = f"  {timestamp(hit['time'])[:16]}  {hit['kind']:<6}  "
    room = max(20, terminal_size()[0] - len(start)) if sys.stdout.isatty() else sys.maxsize
    parts = [printable(part) for part in hit["parts"]]
    # On a narrow terminal, the words before the first match must not push it out of sight.
    if parts[1:] and cells(parts[0]) > room // 3:
        parts[0] = fitted(parts[0][::-1], room // 3)[::-1]
    row = painted(start, "dim", sys.stdout)
    for place, part in enumerate(parts):
        if room > 1:
            row += painted(fitted(part, room), "yellow" if place % 2 else "", sys.stdout)
        room -= cells(part)
    return row


# A word such as `-rf` or `--force` is part of the query.
@click.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
@click.argument("words", metavar="WORDS...", nargs=-1, required=True)
@click.option(
    "--session", metavar="ID", shell_complete=complete_session, help="Show every hit in this session."
)
@since_option("Only in the sessions that were active in this time.")
@here_option("Only in the sessions of this repository, or else of this folder.")
@provider_option("Only in this provider's sessions.")
@click.option(
    "--limit", type=click.IntRange(1, 500), default=30, metavar="N", help="Show N hits. Default: 30."
)
@json_and_target
def search(
    target: Target, words: tuple[str, ...], session: str | None, as_json: bool, **filters: Any
) -> None:
    """Find words in titles, prompts, answers, commands and paths.

    A hit has all the words, or words that begin with them, in any letter case. Put double quotes around an
    exact phrase, as in: turnkeeper search '"make test"'
    """
    if words == ("-h",):
        click.echo(click.get_current_context().get_help())
        return
    with target.connect() as client:
        id = None if session is None else find_id(client, session)
        result = client.call(m.SessionSearch(" ".join(words), id, wait=_WAIT_SECONDS, **filters))
    if as_json:
        show_json(result["hits"])
    else:
        for (id, title), hits in groupby(result["hits"], itemgetter("sessionId", "title")):
            show_rows(
                [painted(f"{id}  {one_line(title or '')}".rstrip(), "bold", sys.stdout), *map(_hit_row, hits)]
            )
        if not result["hits"]:
            hint("Nothing was found.")
    if result["more"]:
        hint("There are more hits. Add a word, or raise --limit.")
    if not result["complete"]:
        warn("The index is not up to date yet, so hits may be missing. Try again soon.")
