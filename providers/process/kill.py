"""Finds every process of a tree and kills it. Blocking, so that the sweeper needs no event loop.

A process group is not the tree: agents start their tools in new sessions, and tools fork twice.
A process belongs to the tree if any of these holds:

- its environment carries the tree's marker, which descendants inherit;
- it has the tree's rlimit mark, which is also inherited, and survives `env -i` and a rewritten process title;
- its parent is in the tree, which covers a child that was given an empty environment;
- a process of the tree created its POSIX session, since a session can be joined only by inheritance;
- an earlier search found it, and it has the same pid and start time.

psutil checks the start time again before each signal, so a reused pid is never hit.
"""

import os
import re
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from ...protocol import platform
from .table import Entry, ProcessTable, all_ended_from

#: How long to wait after SIGKILL. A survivor is blocked in the kernel, or may not be signalled.
KILL_SECONDS = 3.0
_POLL_SECONDS = 0.01
#: Pids cannot come full circle in this time.
_YOUNG_SECONDS = 1.0
_MCP_BRIDGE = "turnkeeper.daemon.mcp_bridge"


def is_alive(process: psutil.Process) -> bool:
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


def await_exit(processes: set[psutil.Process], deadline: float) -> None:
    while time.monotonic() < deadline and any(map(is_alive, processes)):
        time.sleep(_POLL_SECONDS)


class TreeKiller:
    """Kills the trees whose marker fully matches `pattern`, or whose rlimit mark is in any of `marks`."""

    def __init__(self, table: ProcessTable, pattern: str, *marks: range) -> None:
        self._table = table
        self._pattern = pattern
        self._marks = set(marks)
        #: The start time of each process that the last search found, by its pid.
        self._known: dict[int, float] = {}
        self._session_ids: set[int] = set()
        self._leaders: set[int] = set()
        #: The leader's pid, and until when all of the tree must have that pid or a later one.
        self._young: tuple[int, float] = (0, 0)
        #: The detached processes that the latest kill found.
        self.killed: list[tuple[int, str]] = []

    def add_leader(self, pid: int, *, is_child: bool = False) -> None:
        """Add a process that was started in a new session. Only an unreaped child's pid is surely its own."""
        self._session_ids.add(pid)
        self._leaders.add(pid)
        if is_child and (origin := platform.current.origin(pid)):
            self._known[pid] = origin[1]
            self._young = pid, time.monotonic() + _YOUNG_SECONDS

    def add_mark(self, mark: int) -> None:
        self._marks = self._marks | {range(mark, mark + 1)}

    def is_surely_gone(self) -> bool:
        """This does not block. It can tell only for a short run, such as most of git's."""
        first, until = self._young
        return time.monotonic() < until and all_ended_from(first)

    def find(self) -> set[psutil.Process]:
        children: dict[int, list[Entry]] = defaultdict(list)
        members: dict[int, list[Entry]] = defaultdict(list)
        leaderless = set(self._session_ids)
        pending = []
        # Most trees are one short run of git, which takes far less time than reading the whole table.
        first, until = self._young
        table = self._table.take_from(first) if time.monotonic() < until else self._table.take()
        for entry in table:
            children[entry.parent].append(entry)
            members[entry.session].append(entry)
            if entry.pid in leaderless and (process := entry.process()) and is_alive(process):
                leaderless.remove(entry.pid)
            if self._belongs(entry):
                pending.append(entry)
        # The kernel does not reuse a session leader's pid while the session has members. So a session whose
        # leader has exited still belongs to the tree, provided that its id is forgotten once it empties.
        for session in leaderless:
            pending += members[session]

        found: dict[int, Entry] = {}
        while pending:
            if (entry := pending.pop()).pid not in found:
                found[entry.pid] = entry
                pending += children[entry.pid] + members[entry.pid]
        self._session_ids = {pid for pid in (*leaderless, *found) if members[pid]}
        self._known = {pid: entry.started for pid, entry in found.items()}
        return {process for entry in found.values() if (process := entry.process()) and is_alive(process)}

    def _belongs(self, entry: Entry) -> bool:
        """Whether the process is known or marked, whatever its parent and its session are."""
        if self._known.get(entry.pid) == entry.started or any(entry.mark in marks for marks in self._marks):
            return True
        return bool(entry.marker and re.fullmatch(self._pattern, entry.marker))

    def detached(self) -> list[tuple[int, str]]:
        """The pid and name of each process that is not simply a part of the agent, as an MCP server is."""
        return self._detached(self.find())

    def _detached(self, members: set[psutil.Process]) -> list[tuple[int, str]]:
        parents, names = {}, {}
        for process in members:
            with suppress(psutil.Error, OSError):
                names[process.pid] = process.name()
                # Vibe gives each MCP server a POSIX session, but Turnkeeper's own holds nothing to lose.
                if os.getsid(process.pid) in self._leaders or _MCP_BRIDGE in process.cmdline():
                    parents[process.pid] = process.ppid()
        attached = set(self._leaders)
        while children := {pid for pid, parent in parents.items() if parent in attached} - attached:
            attached |= children
        return sorted((pid, name) for pid, name in names.items() if pid not in attached)

    def kill(self, grace: float) -> list[int]:
        """Send SIGTERM, then SIGKILL after `grace`. Returns the pids that the last search still found."""
        deadline = time.monotonic() + grace
        terminated: set[psutil.Process] = set()
        while found := self.find():
            self.killed = self.killed if terminated else self._detached(found)
            # A stopped process cannot act on SIGTERM until it is continued.
            _signal(found - terminated, signal.SIGTERM, signal.SIGCONT)
            terminated |= found
            if time.monotonic() >= deadline:
                break
            await_exit(found, deadline)

        deadline = time.monotonic() + KILL_SECONDS
        while found and time.monotonic() < deadline:
            _signal(found, signal.SIGKILL)
            # Search again soon: a process forked since the last search has not been signalled.
            await_exit(found, min(deadline, time.monotonic() + 0.2))
            found = self.find()
        # A retry comes much later, when an unrelated process may have reused a session leader's pid.
        self._session_ids.clear()
        return sorted(process.pid for process in found)
