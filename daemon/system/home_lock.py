"""The locks that admit one daemon to a home, and the process that holds them.

The daemon locks `daemon.lock`. People delete lock files, so it also locks the `sessions` folder.
It cannot lock the home itself: commands lock that to start a daemon.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...protocol import platform
from ...protocol.home import Home

if TYPE_CHECKING:
    import psutil


@contextmanager
def held(home: Home) -> Iterator[Callable[[], bool]]:
    """Hold the locks, or raise `BlockingIOError`. The kernel releases them however this process ends.

    Yields a test of whether the home is lost: with both locks gone from it, no command can find this daemon.
    """
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(home.sessions, os.O_RDONLY | os.O_DIRECTORY))
        _acquire(folder)
        stack.callback(os.close, file := os.open(home.lock, os.O_RDWR | os.O_CREAT, 0o600))
        _acquire(file)
        # Overwrite the previous pid in place, which works even on a full disk.
        os.ftruncate(file, os.write(file, f"{os.getpid()}\n".encode()))
        locked = {home.sessions: os.fstat(folder), home.lock: os.fstat(file)}
        yield lambda: all(is_gone(path, identity) for path, identity in locked.items())


def is_gone(path: Path, identity: os.stat_result) -> bool:
    """Whether a file that this process holds open has been deleted, moved or replaced."""
    try:
        return not os.path.samestat(path.stat(), identity)
    except OSError as exc:
        return isinstance(exc, FileNotFoundError | NotADirectoryError)


def _acquire(lock: int) -> None:
    # Retry, because a command that checks whether a daemon is running holds the lock for an instant.
    for _ in range(10):
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def is_running(home: Home) -> bool:
    """Whether a daemon holds one of the home's locks. Unlike connecting, this never wakes a socket unit."""
    return _is_locked(home.lock) or _is_locked(home.sessions)


def _is_locked(path: Path) -> bool:
    try:
        with ExitStack() as stack:
            stack.callback(os.close, lock := os.open(path, os.O_RDONLY))
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as exc:
        return isinstance(exc, BlockingIOError)
    return False


def daemon_process(home: Home) -> "psutil.Process | None":
    """The process that holds the home's locks. None if there is none, or it is in another pid namespace.

    A stale pid in a file cannot mislead this, and psutil checks the start time before each signal.
    """
    import psutil

    found = []
    for pid in _holders(home):
        with suppress(psutil.NoSuchProcess):
            # Check again after reading the start time, in case the pid was reused in between.
            if (process := psutil.Process(pid)).create_time() and pid in _holders(home):
                found.append(process)
    # A second daemon holds one of the locks for a moment, before it is refused the other.
    return min(found, key=psutil.Process.create_time, default=None)


def _holders(home: Home) -> set[int]:
    return platform.current.lock_holders(home.lock, home.sessions)
