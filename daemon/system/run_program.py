"""Runs a program such as git or a hook. As with an agent, none of its processes is left running."""

import itertools
import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress

import trio
from attrs import evolve, frozen

from ...providers.config.command import CannotStart
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ...providers.redaction import Redactor, secrets_in
from ...providers.sandbox.running import placed
from .sandboxed_trees import tree_around

_STDERR_BYTES = 4096
#: A log keeps this much of the start of a longer output, and as much of its end.
_LOG_BYTES = 2 * 1024 * 1024
_numbers = itertools.count(1)


@frozen
class Outcome:
    #: The exit status, or None if the program could not start or timed out.
    status: int | None
    stdout: bytes = b""
    #: The end of the program's stderr, or why the program did not finish.
    output_tail: str = ""
    truncated: bool = False
    timed_out: bool = False
    #: All of the program's stderr, up to a limit.
    log: str = ""


def check_command(line: str, env: Mapping[str, str]) -> Command:
    """A user's check, as a shell runs it. All of its output goes to stderr, and so to `output_tail`."""
    # People write checks for bash, and another shell may pass one that fails: dash takes `&>` for `&` `>`.
    bash = shutil.which("bash", path=os.defpath) or shutil.which("bash")
    # Stdin is not left as an empty pipe, which a program such as ripgrep would take for its input.
    # A syntax error gets 126, the status of a command that cannot be run, and not an ordinary failure's.
    script = 'exec </dev/null >&2; "$1" -nc -- "$0" || exit 126; exec "$1" -c -- "$0"'
    return Command(("/bin/sh", "-c", script, line, bash or "/bin/sh"), env)


async def run(
    trees: TreeManager,
    command: Command,
    cwd: str,
    seconds: float,
    stdin: bytes = b"",
    keep: int = 0,
    *,
    trusted: bool = False,
) -> Outcome:
    """Run the command for at most `seconds` (0 is no limit). Return the first `keep` bytes of its stdout.

    Only a `trusted` command, which runs none of the files there, may start unconfined in a sandboxed tree.
    """
    assert trusted or command.confinement or not tree_around(cwd), "this command belongs in the sandbox"
    refused = list[str]()
    async with placed(command, cwd, refused.append) as spawnable:
        outcome = await _run(
            trees, spawnable, cwd, seconds, stdin, keep, Redactor(secrets_in(command.env, []))
        )
    if outcome.status != 0 and refused:
        advice = f"The sandbox refused {', '.join(refused[:5])}. The user can allow a host with --allow-host."
        return evolve(outcome, output_tail=f"{outcome.output_tail}\n{advice}")
    return outcome


async def _run(
    trees: TreeManager, command: Command, cwd: str, seconds: float, stdin: bytes, keep: int, redact: Redactor
) -> Outcome:
    tree, stdout, stderr = trees.tree(f"program:{next(_numbers)}"), bytearray(), bytearray()

    async def feed(pipe: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with pipe:
                if stdin:
                    await pipe.send_all(stdin)

    async def collect(pipe: trio.abc.ReceiveStream, kept: bytearray, dropped: slice) -> None:
        async for data in pipe:
            kept += data
            del kept[dropped]

    status = None
    try:
        leader = await tree.spawn(command, cwd)
        assert leader.stdin and leader.stdout and leader.stderr
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = seconds or math.inf
            nursery.start_soon(feed, leader.stdin)
            nursery.start_soon(collect, leader.stdout, stdout, slice(keep + 1, None))
            nursery.start_soon(collect, leader.stderr, stderr, slice(_LOG_BYTES, -_LOG_BYTES))
            status = await leader.wait()
            # Do not wait for the pipes to close: a child that the program left behind may hold them open.
            while tree.has_unread_output():
                await trio.lowlevel.checkpoint()
            nursery.cancel_scope.relative_deadline = 0.25
    except CannotStart as exc:
        return Outcome(None, output_tail=str(exc))
    finally:
        with trio.CancelScope(shield=True):
            await tree.kill()
    if len(stderr) == 2 * _LOG_BYTES:
        # Also leave out what is next to the cut, which may be part of a key.
        stderr[_LOG_BYTES - _STDERR_BYTES : _LOG_BYTES + _STDERR_BYTES] = b"\n[The middle is left out.]\n"
    log = redact(stderr.decode(errors="replace"))
    output_tail = log[-_STDERR_BYTES:].strip()
    if status is None:
        output_tail = f"It was stopped after {seconds:g} s. {output_tail}".strip()
    elif status and not output_tail:
        output_tail = f"It exited with status {status}."
    return Outcome(status, bytes(stdout[:keep]), output_tail, len(stdout) > keep, status is None, log)
