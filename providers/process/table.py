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


def marker_variable(home: Path) -> str:
    """The name of the environment variable that holds the markers of this home's trees."""
    # The inode tells this home from one at the same path in a container.
    stat = home.stat()
    identity = f"{stat.st_dev}:{stat.st_ino}:".encode() + os.fsencode(home.resolve())
    return f"TURNKEEPER_TREE_{hashlib.sha256(identity).hexdigest()[:16].upper()}"


class Entry(NamedTuple):
    process: psutil.Process
    parent: int
    session: int
    #: The rlimit mark and the environment marker: -1 and "" if they cannot be read.
    mark: int
    marker: str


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
        if (last := platform.current.last_pid()) is None or not 0 <= last - first < _FEW:
            return self.take()
        return self._entries(filter(psutil.pid_exists, range(first, last + 1)))

    def _read(self) -> list[Entry]:
        return self._entries(psutil.pids())

    def _entries(self, pids: Iterable[int]) -> list[Entry]:
        entries = []
        for pid in set(pids) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                process, marker = psutil.Process(pid), ""
                parent, session = process.ppid(), os.getsid(pid)
                mark = platform.current.read_mark(pid)
                with suppress(psutil.Error, OSError):
                    marker = process.environ().get(self._variable, "")
                entries.append(Entry(process, parent, session, mark, marker))
        return entries
