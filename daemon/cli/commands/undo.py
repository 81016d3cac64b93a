"""`checkpoints`, `undo` and `redo`."""

import shlex

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.text import clip, plural
from ....protocol.transcript import text_of
from ..args.completion import complete_checkpoint, turn_option
from ..args.lookup import find_id, session_argument
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..terminal.tables import show_table, timestamp
from ..terminal.text import hint, one_line, show, show_json, warn
from . import land

_LISTED = 20
_force_option = click.option(
    "-f", "--force", is_flag=True, help="Even if that takes back another session's work in this worktree."
)


def _about(client: Client, session_id: str, point: m.Checkpoint) -> str:
    if not (point["turnId"] and point["beforeTurn"]):
        return point["description"]
    prompt = client.call(m.TurnPrompt(session_id, point["turnId"]))["prompt"]
    return f"{point['description']}: {clip(one_line(text_of(prompt[-1])[:200]), 60)}"


@click.command()
@session_argument()
@json_and_target
def checkpoints(target: Target, name: str, as_json: bool) -> None:
    """List the recorded states of a session's worktree.

    `undo --to NAME` goes to any of them, and git can read each as the commit that is listed, in the
    repository that is named below the list.
    """
    with target.connect() as client:
        id = find_id(client, name)
        points = (result := client.call(m.SessionCheckpoints(id)))["checkpoints"]
        if as_json:
            show_json(points)
        elif points:
            rows = [
                [p["name"], timestamp(p["time"]), p["commit"][:12], _about(client, id, p)] for p in points
            ]
            show_table(["NAME", "TIME", "COMMIT", "STATE"], rows)
            hint(f"To read one: git -C {shlex.quote(result['repository'])} show COMMIT")
        else:
            hint("There are no checkpoints yet. Each turn makes two.")


def _present(result: m.Restored, as_json: bool, way_back: str) -> None:
    if as_json:
        show_json(result)
        return
    state = result["checkpoint"]["description"]
    show(
        f"The files and the branch are as they were {state} ({plural(len(result['files']), 'file')} changed)."
    )
    for left in result["unrestored"][:_LISTED]:
        warn(f"Not restored: {one_line(left['path'])} ({left['reason']})")
    if more := len(result["unrestored"][_LISTED:]):
        warn(f"… and {more:,} more, which --json lists")
    hint(f"To reverse this: {way_back}")


@click.command()
@session_argument()
@turn_option("--turn", "Go back to before this turn. Default: the last that is not undone.")
@click.option("--to", metavar="NAME", shell_complete=complete_checkpoint, help="Go to this checkpoint.")
@click.option(
    "--landing", is_flag=True, help="Take back the session's last landing, and leave its files alone."
)
@_force_option
@json_and_target
def undo(
    target: Target, name: str, turn: int | None, to: str | None, landing: bool, force: bool, as_json: bool
) -> None:
    """Take back a turn's changes to the files and the branch.

    The present is recorded first, so nothing is lost. The agent is told with its next prompt. If the
    worktree's folder is missing, this makes it again.
    """
    if (turn is not None) + (to is not None) + landing > 1:
        raise click.UsageError("Give only one of --turn, --to and --landing.")
    with target.connect() as client:
        id = find_id(client, name)
        if landing:
            land.present(target, id, client.call(m.SessionUndoLanding(id)), as_json)
        _present(client.call(m.SessionUndo(id, turn, to, force)), as_json, f"{target.program} redo {id}")


@click.command()
@session_argument()
@_force_option
@json_and_target
def redo(target: Target, name: str, force: bool, as_json: bool) -> None:
    """Reverse the last undo."""
    with target.connect() as client:
        id = find_id(client, name)
        result = client.call(m.SessionRedo(id, force))
    _present(result, as_json, f"{target.program} undo {id} --to {result['saved']}")
