"""One agent process and everything that it starts."""

import fcntl
import math
import os
import subprocess
import termios
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import trio
from attrs import define, field, frozen

from ...protocol import platform
from ...protocol.events import DetachedProcess
from ...protocol.text import scrub
from ..config.command import CannotStart, locate
from ..interface import Command
from .kill import TreeKiller
from .watcher import Watcher

_LISTED = 50


@frozen
class Gone:
    """A search of the process table found nothing of the tree."""

    status: int | None
    #: The detached processes that were killed with the leader.
    detached: Sequence[DetachedProcess] = ()


@frozen
class Survived:
    pids: list[int]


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


@define(eq=False)
class Tree:
    _marker: dict[str, str]
    #: The rlimit mark that `spawn` gives the leader.
    mark: int
    _killer: TreeKiller
    _grace: float
    _watcher: Watcher
    _changed: Callable[[], None]
    #: Gives the words that run a program with these variables in a systemd scope of its own.
    _scope: Callable[[Mapping[str, str]], list[str]] | None
    _lock: trio.Lock = field(factory=trio.Lock)
    _killing: bool = False
    leader: trio.Process | None = None
    #: Whether the watcher needs the leader's pid, as the marks alone might not find all of the tree.
    may_hide: bool = False
    gone: bool = False

    def identify(self, pid: int | None, mark: int) -> None:
        """Another run spawned this tree, with this leader and mark. They help to find all of it."""
        self._killer.add_mark(mark)
        if pid is not None:
            self._killer.add_leader(pid)

    async def spawn(self, command: Command, cwd: str) -> trio.Process:
        """Start the leader, once, or raise `CannotStart`."""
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
                await self._watcher.start()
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
            if not command.mark_later:
                platform.current.run_as_batch(leader.pid)  # Or any agent's output could interrupt a Stop.
                self.may_hide = True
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
        """Kill the tree in bounded time. Safe to call before, during or without `spawn`, and to repeat."""
        self._killing = True
        async with self._lock:
            is_gone = self.gone or self._killer.is_surely_gone()
            if not is_gone and (survivors := await kill_in_thread(self._killer, self._grace)):
                return Survived(survivors)
            self.gone = True
            self._changed()
            if self.leader is None:
                return Gone(None)
            # Close the pipes only after the kill, since some agents take end of input as a cue to carry on.
            for pipe in (self.leader.stdin, self.leader.stdout, self.leader.stderr):
                assert isinstance(pipe, trio.lowlevel.FdStream)
                pipe.close()
            return Gone(await self.leader.wait(), _listed(self._killer.killed))
