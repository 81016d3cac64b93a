"""`land`: merging a worktree's work into a branch."""

import sys

import click

from ....protocol import methods as m
from ..args.completion import complete_branch
from ..args.lookup import find, session_argument
from ..args.new_session import busy, checked_request
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..exit_status import FAILED, error_lines
from ..terminal.text import Line, printable, remark, show, show_json, show_result


def present(
    target: Target, session_id: str, result: m.Landed, as_json: bool, request: m.SessionLand | None = None
) -> None:
    succeeded = result["outcome"] in ("landed", "taken_back", "unchanged")
    if as_json:
        show_json(result)
    elif succeeded:
        show(result["message"])
        if result["outcome"] == "landed":
            remark(Line(f"To take it back: {target.program} undo {session_id} --landing", "dim"))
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
@click.option("--force", is_flag=True, help="Even with conflict markers, or a copy of an ignored file.")
@click.option("-m", "--message", metavar="TEXT", help="The commit's message. Default: the agent's summary.")
@click.option("--repair", is_flag=True, help="If it fails, start a job in which the agent resolves that.")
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
    repair: bool,
    message: str | None,
    as_json: bool,
) -> None:
    """Merge a session's work, committed or not, into a branch.

    The merge is made and checked apart, and only then do the branch and its checkout move. If anything
    fails, nothing changes. Nothing is pushed. The landing goes on if you leave; `cancel` stops it.
    """
    if check is not None and no_check:
        raise click.UsageError("Give --check or --no-check, not both.")
    if repair and (force or message is not None):
        raise click.UsageError("--repair cannot go with --force or --message.")
    with target.connect() as client:
        id = find(client, name)["sessionId"]
        if repair:
            with busy("Landing"):
                repaired = client.call(m.JobRepair(id, into, squash, check, no_check))
            show_result(as_json, repaired, printable(repaired["message"]))
            if "jobId" in repaired:
                remark(Line(f"A job now resolves that, and lands. See: {target.program} wait {id}", "dim"))
            return
        with checked_request():
            request = m.SessionLand(id, into, squash, check, message, no_check, force)
        with busy("Landing"):
            result = client.call(request)
    present(target, id, result, as_json, request)
