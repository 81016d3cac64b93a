"""Finds every process of a tree and kills it. Blocking, so that the sweeper needs no event loop.

A process group is not the tree: agents start their tools in new sessions, and tools fork twice.
A process counts as ours when one of these proves it:

- its environment carries our marker, which descendants inherit;
- it bears our mark, which is inherited too, and outlasts `env -i` and a server's rewriting of its title;
- its parent is ours, which covers a child that was given an empty environment;
- its POSIX session was founded by one of ours, since the only way into a session is to be born there;
- it was proved ours before, and has the same pid and start time.

psutil checks the start time again before each signal, so a reused pid is never hit.
"""

import re
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from .table import ProcessTable, set_rlimit_mark

#: How long SIGKILL is given. A process that outlasts it is blocked in the kernel, or not ours to signal.
KILL_SECONDS = 3.0
_POLL_SECONDS = 0.01


def _alive(process: psutil.Process) -> bool:
    try:
        # A process whose main thread has exited shows as a zombie while its other threads run on.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False


def _signal(processes: Iterable[psutil.Process], *signals: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            for number in signals:
                process.send_signal(number)


def _await_exit(processes: set[psutil.Process], deadline: float) -> None:
    while time.monotonic() < deadline and any(map(_alive, processes)):
        time.sleep(_POLL_SECONDS)


class TreeKiller:
    """The processes whose marker fully matches `pattern` or whose mark is in `marks`, and their kin."""

    def __init__(self, table: ProcessTable, pattern: str, marks: range = range(0)) -> None:
        self._table = table
        self._pattern = re.compile(pattern)
        self._marks = marks
        self._known: set[psutil.Process] = set()
        self._session_ids: set[int] = set()

    def add_leader(self, pid: int, process: psutil.Process | None) -> None:
        """Name a process that we started in a new session. `process` is None when only its pid is known."""
        self._session_ids.add(pid)
        if process:
            self._known.add(process)

    def mark(self, pid: int) -> None:
        set_rlimit_mark(pid, self._marks.start)

    def find(self) -> set[psutil.Process]:
        children: dict[int, list[psutil.Process]] = defaultdict(list)
        members: dict[int, list[psutil.Process]] = defaultdict(list)
        leaderless = set(self._session_ids)
        pending = []
        for process, parent, session, mark, marker in self._table.take():
            children[parent].append(process)
            members[session].append(process)
            if process.pid in leaderless and _alive(process):
                leaderless.remove(process.pid)
            if process in self._known or mark in self._marks or self._pattern.fullmatch(marker):
                pending.append(process)
        # The kernel does not reuse a founder's pid while its session has members. So a session with
        # that id and no founder is still ours, provided that we forget the id once the session empties.
        for session in leaderless:
            pending += members[session]

        found: set[psutil.Process] = set()
        while pending:
            if (process := pending.pop()) not in found:
                found.add(process)
                pending += children[process.pid] + members[process.pid]
        ours = leaderless | {process.pid for process in found}
        self._session_ids = {pid for pid in ours if members[pid]}
        self._known = set(filter(_alive, found))
        return self._known

    def kill(self, grace: float) -> list[int]:
        """SIGTERM, then SIGKILL after `grace`. Returns the survivors: none means that a search found none."""
        deadline = time.monotonic() + grace
        terminated: set[psutil.Process] = set()
        while found := self.find():
            # A stopped process cannot act on SIGTERM until it is continued.
            _signal(found - terminated, signal.SIGTERM, signal.SIGCONT)
            terminated |= found
            if time.monotonic() >= deadline:
                break
            _await_exit(found, deadline)

        deadline = time.monotonic() + KILL_SECONDS
        while found and time.monotonic() < deadline:
            _signal(found, signal.SIGKILL)
            # Look again soon: what was forked since the last search has not been signalled.
            _await_exit(found, min(deadline, time.monotonic() + 0.2))
            found = self.find()
        # Any further attempt is much later, when a dead founder's pid may belong to a stranger.
        self._session_ids.clear()
        return sorted(process.pid for process in found)
