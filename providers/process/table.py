"""Reads the process table, once for all the threads that want it at the same time. Blocking."""

import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

import psutil

# A mark is a huge soft limit on file locks. Linux has not enforced that limit since 2.4, so it
# changes nothing, and programs have no reason to set it.
_MARK_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)


def set_rlimit_mark(pid: int, mark: int) -> None:
    """Where that cannot be done, the marker has to serve alone."""
    if _MARK_LIMIT is not None:
        with suppress(psutil.Error, OSError, ValueError):
            process = psutil.Process(pid)
            process.rlimit(_MARK_LIMIT, (mark, process.rlimit(_MARK_LIMIT)[1]))


class Entry(NamedTuple):
    process: psutil.Process
    parent: int
    session: int
    #: These are -1 and empty where they cannot be read.
    mark: int
    marker: str


class ProcessTable:
    """Without the sharing, killing all of a daemon's trees would cost the square of their number."""

    def __init__(self, variable: str) -> None:
        """`variable` is the one that holds a process's marker."""
        self._variable = variable
        self._reading = threading.Lock()
        self._next: Future[list[Entry]] = Future()

    def take(self) -> list[Entry]:
        """Every other process. The reading always begins after this call did, so it misses no fork."""
        wanted = self._next
        with self._reading:
            if wanted is self._next:
                self._next = Future()
                try:
                    wanted.set_result(self._read())
                except Exception as exc:
                    wanted.set_exception(exc)
        return wanted.result()

    def _read(self) -> list[Entry]:
        entries = []
        for pid in set(psutil.pids()) - {os.getpid()}:
            with suppress(psutil.Error, OSError):
                process, mark, marker = psutil.Process(pid), -1, ""
                parent, session = process.ppid(), os.getsid(pid)
                with suppress(psutil.Error, OSError):
                    mark = -1 if _MARK_LIMIT is None else process.rlimit(_MARK_LIMIT)[0]
                with suppress(psutil.Error, OSError):
                    marker = process.environ().get(self._variable, "")
                entries.append(Entry(process, parent, session, mark, marker))
        return entries
