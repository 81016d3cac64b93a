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


class _Ends:
    """The start and the end of an output of any length."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._dropped = 0

    async def fill(self, stream: trio.abc.ReceiveStream) -> None:
        async for data in stream:
            self._kept += data
            if (excess := len(self._kept) - 2 * _END_BYTES) > 0:
                del self._kept[_END_BYTES : _END_BYTES + excess]
                self._dropped += excess

    def text(self) -> str:
        total = f"\n[The output was {len(self._kept) + self._dropped} bytes in all.]" if self._dropped else ""
        return self._kept.decode(errors="replace").replace("\0", "\ufffd") + total


async def run_command(argv: list[str], cwd: Path, seconds: float) -> Sequence[Content]:
    """Run a command until it exits, even if a child holds its pipe. A time-out or cancel kills its tree."""
    marker, output = secrets.token_hex(8), _Ends()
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
            nursery.start_soon(output.fill, process.stdout)
            nursery.cancel_scope.relative_deadline = seconds
            status = await process.wait()
            nursery.cancel_scope.relative_deadline = _DRAIN_SECONDS
    finally:
        with trio.CancelScope(shield=True):
            if status is None:
                await kill_in_thread(killer, _KILL_GRACE)
                process.poll()
            await process.stdout.aclose()
    if status is None:
        raise ToolError(f"{output.text()}\n[It timed out after {seconds:g} s, and was killed.]".lstrip())
    if status:
        raise ToolError(f"{output.text()}\n[It exited with status {status}.]".lstrip())
    return [Text(output.text())]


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
