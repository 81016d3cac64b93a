"""`diff`: what a session has changed in its files."""

import base64
import sys

import click

from ....protocol import methods as m
from ....protocol.text import plural
from ..args.completion import turn_option
from ..args.lookup import find_id, session_argument
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..render.event_lines import coloured
from ..terminal.tables import show_table
from ..terminal.text import (
    failure,
    hint,
    one_line,
    painted,
    printable,
    show,
    show_json,
    warn,
    write,
)


def _show_counts(files: list[m.ChangedFile]) -> None:
    def counts(file: m.ChangedFile) -> list[str]:
        return ["binary", ""] if file["added"] is None else [f"+{file['added']}", f"-{file['removed']}"]

    if files:
        show_table(["ADDED", "REMOVED", "FILE"], [[*counts(file), file["path"]] for file in files])
    added, removed = sum(f["added"] or 0 for f in files), sum(f["removed"] or 0 for f in files)
    show(f"{plural(len(files), 'file')} changed, +{added:,} -{removed:,}")


def _show_patch(result: m.Diff) -> None:
    if sys.stdout.isatty():
        lines = coloured(printable(result["diff"]).split("\n"))
        write("\n".join(painted(line.text, line.style, sys.stdout) for line in lines))
    else:
        exact = result.get("diffBase64")
        click.echo(base64.b64decode(exact) if exact else result["diff"].encode(), nl=False)


@click.command()
@session_argument()
@turn_option("--turn", "Show only what this turn changed. The first is 1.")
@click.option("--stat", is_flag=True, help="List the files, with counts of lines.")
@json_and_target
def diff(target: Target, name: str, turn: int | None, stat: bool, as_json: bool) -> None:
    """Show a session's changes to the files.

    In a worktree, that is all since the merge base, committed or not. Elsewhere, it is what is not
    committed. Sent to a file or a pipe, the patch is exact, for `git apply`.
    """
    exact = as_json or not sys.stdout.isatty()
    with target.connect() as client:
        result = client.call(m.SessionDiff(find_id(client, name), turn, stat, exact))
    if as_json:
        show_json(result)
        return
    hint(f"Compared with {one_line(result['baseName'])} ({result['base'][:12]}).")
    _show_counts(result["files"]) if stat else _show_patch(result)
    for left in result.get("unrecorded", ()):
        warn(f"Not recorded: {one_line(left['path'])} ({left['reason']})")
    if result["truncated"]:
        raise failure("The diff is cut short, as it is too large. Run git in the session's directory.")
