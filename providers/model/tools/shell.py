"""`bash`, and running a command with a time-out and a cap on its output."""

import os
import secrets
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio

from ....protocol.text import JsonObject
from ...process.kill import TreeKiller
from ...process.table import ProcessTable
from ...process.tree import kill_in_thread
from ..content import RESULT_CHARACTERS
from ..history import Content, Text
from .tool import Action, Tool, ToolError, describe

_MARKER = "TURNKEEPER_CALL"
_LONGEST_SECONDS = 3600
_KILL_GRACE = 0.2
_DRAIN_SECONDS = 0.1
# Keep more than a result holds, so that secrets are redacted before the result is cut.
_END_BYTES = 4 * RESULT_CHARACTERS


async def run_command(argv: list[str], cwd: Path, seconds: float) -> Sequence[Content]:
    """Run a command until it exits, even if a child holds its pipe. A time-out or cancel kills its tree."""
    marker, kept, length = secrets.token_hex(8), bytearray(), 0

    async def collect(stream: trio.abc.ReceiveStream) -> None:
        nonlocal length
        async for data in stream:
            length += len(data)
            kept.extend(data)
            del kept[_END_BYTES:-_END_BYTES]

    try:
        process = await trio.lowlevel.open_process(
            argv,
            cwd=cwd,
            env={**os.environ, _MARKER: marker},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as exc:
        raise ToolError(f"The command could not be started: {exc}.") from None
    assert process.stdout
    killer = TreeKiller(ProcessTable(_MARKER), marker)
    killer.add_leader(process.pid, is_child=True)
    status = None
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(collect, process.stdout)
            nursery.cancel_scope.relative_deadline = seconds
            status = await process.wait()
            nursery.cancel_scope.relative_deadline = _DRAIN_SECONDS
    finally:
        with trio.CancelScope(shield=True):
            if status is None:
                await kill_in_thread(killer, _KILL_GRACE)
                process.poll()
            await process.stdout.aclose()
    output = kept.decode(errors="replace").replace("\0", "\ufffd")
    if length > len(kept):
        output += f"\n[The output was {length} bytes in all.]"
    if status is None:
        raise ToolError(f"{output}\n[It timed out after {seconds:g} s, and was killed.]".lstrip())
    if status:
        raise ToolError(f"{output}\n[It exited with status {status}.]".lstrip())
    return [Text(output)]


def tool(cwd: Path, timeout: float) -> Tool:
    def prepare(arguments: JsonObject) -> Action:
        if not (command := arguments["command"]).strip():
            raise ToolError("The command is empty.")
        seconds = min(max(1, arguments["timeout"]), _LONGEST_SECONDS) if "timeout" in arguments else timeout
        argv = [shutil.which("bash") or "/bin/sh", "-c", command]
        return Action(command, "execute", partial(run_command, argv, cwd, seconds))

    spec = describe(
        "bash",
        "Run a command in a new shell in the working directory, with no input, and get its output. "
        "To leave something running, end it with & and send its output to a file.",
        command=("string", "The command line."),
        timeout=("integer?", f"Seconds until it is killed; {timeout:g} unless given."),
    )
    return Tool(spec, prepare)
