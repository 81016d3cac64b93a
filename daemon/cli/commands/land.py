"""`land`: merging a worktree's work into a branch."""

import shlex
import sys

import click

from ....protocol import methods as m
from ..args.completion import complete_branch
from ..args.lookup import find, session_argument
from ..args.new_session import busy, checked_request
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..exit_status import FAILED, error_lines
from ..terminal.text import Line, printable, remark, show, show_json


def present(target: Target, session_id: str, result: m.Landed, as_json: bool) -> None:
    succeeded = result["outcome"] in ("landed", "taken_back", "unchanged")
    if as_json:
        show_json(result)
    elif succeeded:
        show(result["message"])
        if result["outcome"] == "landed":
            remark(Line(f"To take it back: {target.program} undo {session_id} --landing", "dim"))
    else:
        remark(*error_lines(f"{result['message']} Nothing has changed.", result["output"]))
        if result["prompt"]:
            command = f"{target.program} send {session_id} {shlex.quote(printable(result['prompt']))}"
            remark(Line(f"To have the agent resolve it:\n{command}"))
    sys.exit(0 if succeeded else FAILED)


@click.command()
@session_argument()
@click.option(
    "--into",
    metavar="BRANCH",
    shell_complete=complete_branch,
    help="Default: the branch that the worktree came from.",
)
@click.option("--squash", is_flag=True, help="Make one commit of all the work.")
@click.option(
    "--check",
    metavar="COMMAND",
    help="Land only if this shell line succeeds on the merged tree. Default: the latest job's check.",
)
@click.option("--no-check", is_flag=True, help="Do not run the latest job's check.")
@click.option("--force", is_flag=True, help="Even with conflict markers, or a copy of an ignored file.")
@click.option("-m", "--message", metavar="TEXT", help="The commit's message. Default: the session's title.")
@json_option
@pass_target
def land(
    target: Target,
    name: str,
    into: str | None,
    squash: bool,
    check: str | None,
    no_check: bool,
    force: bool,
    message: str | None,
    as_json: bool,
) -> None:
    """Merge a session's work, committed or not, into a branch.

    The merge is made and checked apart, and only then do the branch and its checkout move. If anything
    fails, nothing changes. Nothing is pushed. The landing goes on if you leave; `cancel` stops it.
    """
    if check is not None and no_check:
        raise click.UsageError("Give --check or --no-check, not both.")
    with target.connect() as client:
        id = find(client, name)["sessionId"]
        with checked_request():
            request = m.SessionLand(id, into, squash, check, message, no_check, force)
        with busy("Landing"):
            result = client.call(request)
    present(target, id, result, as_json)
