"""Reads the process table, once for all the threads that want it at the same time. Blocking."""

import hashlib
import os
import threading
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from ...protocol import platform

#: Trying this many pids one by one is still quicker than reading the whole table.
_FEW = 1000
#: Trying this many is quicker than waking a thread to try them.
_VERY_FEW = 16


def _pids_from(first: int, most: int) -> range | None:
    """The pids that have been given out since `first` was, if that is known and they are at most `most`."""
    last = platform.current.last_pid()
    return range(first, last + 1) if last is not None and 0 <= last - first < most else None


def all_ended_from(first: int) -> bool:
    """Whether the pid `first`, of a moment ago, and all later ones are surely gone. This does not block."""
    pids = _pids_from(first, _VERY_FEW)
    return bool(pids and not any(map(psutil.pid_exists, pids)))


def marker_variable(home: Path) -> str:
    """The name of the environment variable that holds the markers of this home's trees."""
    # The inode tells this home from one at the same path in a container.
    stat = home.stat()
    identity = f"{stat.st_dev}:{stat.st_ino}:".encode() + os.fsencode(home.resolve())
    return f"TURNKEEPER_TREE_{hashlib.sha256(identity).hexdigest()[:16].upper()}"


class Entry(NamedTuple):
    pid: int
    parent: int
    #: Tells the process from another that has the same pid later.
    started: float
    session: int
    #: The rlimit mark and the environment marker: -1 and "" if they cannot be read.
    mark: int
    marker: str

    def process(self) -> psutil.Process | None:
        """None if the process has gone. This is slow, so it is only for the members of a tree."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if (origin := platform.current.origin(self.pid)) and origin[1] == self.started:
                return process
        return None


class ProcessTable:
    """Shares each read between threads. Otherwise killing all trees would take quadratic time."""

    def __init__(self, variable: str) -> None:
        """`variable` names the environment variable that holds a process's marker."""
        self._variable = variable
        self._reading = threading.Lock()
        self._next: Future[list[Entry]] = Future()

    def take(self) -> list[Entry]:
        """List every process but this one. The read begins after this call does, so it misses no fork."""
        wanted = self._next
        with self._reading:
            if wanted is self._next:
                self._next = Future()
                try:
                    wanted.set_result(self._read())
                except Exception as exc:
                    wanted.set_exception(exc)
        return wanted.result()

    def take_from(self, first: int) -> list[Entry]:
        """List at least the processes that began with the pid `first` or after it, a moment ago."""
        pids = _pids_from(first, _FEW)
        return self._entries(filter(psutil.pid_exists, pids)) if pids else self.take()

    def _read(self) -> list[Entry]:
        return self._entries(psutil.pids())

    def _entries(self, pids: Iterable[int]) -> list[Entry]:
        entries, system = [], platform.current
        for pid in set(pids) - {os.getpid()}:
            with suppress(OSError):
                if origin := system.origin(pid):
                    marks = system.read_mark(pid), system.read_variable(pid, self._variable)
                    entries.append(Entry(pid, *origin, os.getsid(pid), *marks))
        return entries
