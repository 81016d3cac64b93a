"""One agent process and everything that it starts."""

import fcntl
import math
import os
import subprocess
import termios
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Protocol

import trio
from attrs import frozen

from ...protocol import platform
from ...protocol.events import DetachedProcess
from ...protocol.text import scrub
from ..config.command import CannotStart, locate
from ..interface import Command
from .kill import TreeKiller

_LISTED = 50


class Leader(Protocol):
    """The process that was spawned: as much of `trio.Process` as a link needs."""

    pid: int
    stdin: trio.abc.SendStream | None
    stdout: trio.abc.ReceiveStream | None
    stderr: trio.abc.ReceiveStream | None

    async def wait(self) -> int: ...


@frozen
class Gone:
    """A search of the process table found nothing of the tree."""

    status: int | None
    #: The detached processes that were killed with the leader.
    detached: Sequence[DetachedProcess] = ()


@frozen
class Survived:
    pids: list[int]


class Tree(Protocol):
    #: The rlimit mark that `spawn` gives the leader.
    mark: int

    def identify(self, pid: int | None, mark: int) -> None:
        """Another run spawned this tree, with this leader and mark. They help to find all of it."""

    async def spawn(self, command: Command, cwd: str) -> Leader:
        """Start the leader, once, or raise `CannotStart`."""

    def has_unread_output(self) -> bool: ...

    async def detached(self) -> list[DetachedProcess]: ...

    async def kill(self) -> Gone | Survived:
        """Kill the tree in bounded time. Safe to call before, during or without `spawn`, and to repeat."""


async def kill_in_thread(killer: TreeKiller, grace: float) -> list[int]:
    # Kills mostly sleep. Under Trio's shared limiter, a few dozen would hold up the journal.
    return await trio.to_thread.run_sync(killer.kill, grace, limiter=trio.CapacityLimiter(math.inf))


def _listed(processes: list[tuple[int, str]]) -> list[DetachedProcess]:
    return [DetachedProcess(pid, scrub(name)) for pid, name in processes[:_LISTED]]


def _why_not_started(program: str, cwd: str, exc: OSError) -> str:
    if not os.path.isdir(cwd):  # noqa: PTH112 - unlike Path.is_dir, this never raises
        return f"The directory {cwd} is gone. Restore it, then try again."
    if isinstance(exc, FileNotFoundError):
        return f"The program `{program}` exists, but the interpreter on its first line does not."
    return f"Could not run `{program}` in {cwd}: {exc.strerror}."


class ProcessTree:
    def __init__(
        self,
        marker: dict[str, str],
        mark: int,
        killer: TreeKiller,
        grace: float,
        changed: Callable[[], None],
        scope: Callable[[Mapping[str, str]], list[str]] | None = None,
    ) -> None:
        self._scope = scope
        self._marker = marker
        self.mark = mark
        self._killer = killer
        self._grace = grace
        self._changed = changed
        self._lock = trio.Lock()
        self._killing = False
        self.leader: trio.Process | None = None
        self.gone = False

    def identify(self, pid: int | None, mark: int) -> None:
        self._killer.add_mark(mark)
        if pid is not None:
            self._killer.add_leader(pid)

    async def spawn(self, command: Command, cwd: str) -> Leader:
        assert command.confinement is None, "a sandboxed command must not run outside"
        async with self._lock:
            if self._killing:
                raise CannotStart("The agent was stopped before it had started.")
            program = locate(command)
            marking = partial(platform.current.marking_prefix, self.mark, program, cwd)
            prefix = [] if command.mark_later else await trio.to_thread.run_sync(marking)
            if prefix and self._scope:
                prefix = [*self._scope(command.env), *prefix]
            try:
                leader = await trio.lowlevel.open_process(
                    [*prefix, program, *command.argv[1:]],
                    cwd=cwd,
                    env={**command.env, "PWD": cwd, **self._marker},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    start_new_session=True,
                    pass_fds=command.descriptors,
                )
            except OSError as exc:
                raise CannotStart(
                    await trio.to_thread.run_sync(_why_not_started, program, cwd, exc)
                ) from None
            except ValueError as exc:
                raise CannotStart(f"Could not run `{program}`: {exc}. Use a UTF-8 locale.") from None
            self.leader = leader
            self._killer.add_leader(leader.pid, is_child=True)
            if not prefix:
                platform.current.mark_running(leader.pid, self.mark)
            self._changed()
            return leader

    def has_unread_output(self) -> bool:
        pipe = self.leader and self.leader.stdout
        if not isinstance(pipe, trio.lowlevel.FdStream) or self._killing:
            return False
        return any(fcntl.ioctl(pipe.fileno(), termios.FIONREAD, bytes(4)))

    async def detached(self) -> list[DetachedProcess]:
        async with self._lock:
            return _listed(await trio.to_thread.run_sync(self._killer.detached))

    async def kill(self) -> Gone | Survived:
        self._killing = True
        async with self._lock:
            if not self.gone and (survivors := await kill_in_thread(self._killer, self._grace)):
                return Survived(survivors)
            self.gone = True
            self._changed()
            if self.leader is None:
                return Gone(None)
            # Close the pipes only after the kill, since some agents take end of input as a cue to carry on.
            for pipe in (self.leader.stdin, self.leader.stdout, self.leader.stderr):
                assert pipe
                await pipe.aclose()
            return Gone(await self.leader.wait(), _listed(self._killer.killed))
