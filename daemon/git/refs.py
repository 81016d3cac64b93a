"""Moves refs in one transaction, and holds their locks while the caller does what must go with the move."""

import os
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import trio
from attrs import frozen

from ...protocol.errors import GitFailed
from ...providers.config.command import CannotStart
from ..system.run_program import Outcome
from .command import Git

_SECONDS = 60


class Killed(GitFailed):
    """Git died of a signal, and so may have left its locks behind."""


@frozen
class Move:
    ref: str
    #: None stands for a ref that does not exist. With both None, the ref is deleted whatever its value.
    old: str | None
    new: str | None

    def instruction(self) -> str:
        if self.new is None:
            return f"delete {self.ref} {self.old or ''}".rstrip()
        return f"update {self.ref} {self.new} {self.old}" if self.old else f"create {self.ref} {self.new}"


@asynccontextmanager
async def moving(
    git: Git, moves: Sequence[Move], reason: str, *, rehearse: bool = False
) -> AsyncIterator[None]:
    """Lock the refs at their old values, and move them if the block succeeds. A rehearsal only locks them."""
    if not moves:
        yield
        return
    tree = git.trees.tree(f"refs:{secrets.token_hex(6)}")
    # Another git holds a ref's lock for only a moment, so it is worth a wait.
    patient = git.with_settings({"core.filesRefLockTimeout": "1000", "reftable.lockTimeout": "1000"})
    command = patient.command("update-ref", "--create-reflog", "-m", reason, "--stdin")
    try:
        leader = await tree.spawn(command, git.cwd)
    except CannotStart as exc:
        await tree.kill()
        raise git.failure("update-ref", Outcome(None, output_tail=str(exc))) from None

    async def ask(*lines: str) -> None:
        assert leader.stdin and leader.stdout and leader.stderr
        said, stderr = b"", b""
        with trio.move_on_after(_SECONDS):
            with suppress(trio.BrokenResourceError):
                await leader.stdin.send_all(os.fsencode("".join(f"{line}\n" for line in lines)))
            async for data in leader.stdout:
                if (said := said + data).endswith(f"{lines[-1]}: ok\n".encode()):
                    return
            stderr = b"".join([data async for data in leader.stderr])
        cause = stderr.decode(errors="replace").strip() or "It did not finish."
        refusal = git.failure("update-ref", Outcome(None, output_tail=cause))
        raise refusal if stderr else Killed(str(refusal))

    try:
        await ask("start", *map(Move.instruction, moves), "prepare")
        yield
        await ask("abort" if rehearse else "commit")
    finally:
        with trio.CancelScope(shield=True):
            assert leader.stdin
            await leader.stdin.aclose()  # At the end of its input, git gives up its locks.
            with trio.move_on_after(_SECONDS):
                await leader.wait()
            await tree.kill()
