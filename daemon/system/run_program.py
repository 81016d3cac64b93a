"""Runs a program that is not an agent, such as git or a hook, with the same promise: it leaves no strays."""

import itertools
import math
from contextlib import suppress

import trio
from attrs import frozen

from ...providers.config.command import CannotStart
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ...providers.redaction import Redactor, secrets_in

_STDERR_BYTES = 4096
_numbers = itertools.count(1)


@frozen
class Outcome:
    #: None if it did not run to its end.
    status: int | None
    stdout: bytes = b""
    #: The end of its stderr, or what kept it from finishing.
    complaint: str = ""
    truncated: bool = False


async def run(
    trees: TreeManager, command: Command, cwd: str, seconds: float, stdin: bytes = b"", keep: int = 0
) -> Outcome:
    """`keep` is how much of its stdout to return."""
    tree, stdout, stderr = trees.tree("program", next(_numbers)), bytearray(), bytearray()

    async def feed(pipe: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async with pipe:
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
            nursery.start_soon(collect, leader.stderr, stderr, slice(None, -2 * _STDERR_BYTES))
            status = await leader.wait()
            # A child that it left behind may hold the pipes open.
            while tree.has_unread_output():  # noqa: ASYNC110 - bounded by the deadline
                await trio.sleep(0.01)
            nursery.cancel_scope.relative_deadline = 0.25
    except CannotStart as exc:
        return Outcome(None, complaint=str(exc))
    finally:
        with trio.CancelScope(shield=True):
            await tree.kill()
    complaint = Redactor(secrets_in(command.env, []))(stderr.decode(errors="replace"))[
        -_STDERR_BYTES:
    ].strip()
    if status is None:
        complaint = f"It was stopped after {seconds:g} s. {complaint}".strip()
    elif status and not complaint:
        complaint = f"It exited with status {status}."
    return Outcome(status, bytes(stdout[:keep]), complaint, len(stdout) > keep)
