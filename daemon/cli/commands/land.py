"""`land`: merging a worktree's work into a branch."""

import sys
from typing import Any

import click

from ....protocol import methods as m
from ..args.completion import complete_branch
from ..args.lookup import find_id, session_argument
from ..args.new_session import busy
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..exit_status import FAILED, error_lines
from ..terminal.text import Line, hint, printable, remark, show, show_json, show_result


def present(
    target: Target, session_id: str, result: m.Landed, as_json: bool, request: m.SessionLand | None = None
) -> None:
    succeeded = result["outcome"] in ("landed", "taken_back", "unchanged")
    if as_json:
        show_json(result)
    elif succeeded:
        show(result["message"])
        if result["outcome"] == "landed":
            hint(f"To take it back: {target.program} undo {session_id} --landing")
    else:
        remark(*error_lines(f"{result['message']} Nothing has changed.", result["output"]))
        if result["prompt"] and request:
            remark(
                Line(f"To have the agent resolve it: {target.program} {printable(request.repair_command())}")
            )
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
@click.option("--force", is_flag=True, help="Even with conflict markers, or a file that may be unsafe.")
@click.option("-m", "--message", metavar="TEXT", help="The commit's message. Default: the agent's summary.")
@click.option("--repair", is_flag=True, help="If it fails, start a job in which the agent resolves that.")
@json_and_target
def land(target: Target, name: str, repair: bool, as_json: bool, **fields: Any) -> None:
    """Merge a session's work, committed or not, into a branch.

    The merge is made and checked apart, and only then do the branch and its checkout move. If anything
    fails, nothing changes. Nothing is pushed. The landing goes on if you leave; `cancel` stops it.
    """
    if fields["check"] is not None and fields["no_check"]:
        raise click.UsageError("Give --check or --no-check, not both.")
    if repair and (fields.pop("force") or fields.pop("message") is not None):
        raise click.UsageError("--repair cannot go with --force or --message.")
    with target.connect() as client:
        id = find_id(client, name)
        if repair:
            with busy("Landing"):
                repaired = client.call(m.JobRepair(id, **fields))
            show_result(as_json, repaired, printable(repaired["message"]))
            if "jobId" in repaired:
                hint(f"A job now resolves that, and lands. See: {target.program} wait {id}")
            return
        request = m.SessionLand(id, **fields)
        with busy("Landing"):
            result = client.call(request)
    present(target, id, result, as_json, request)
