"""Everything that differs between Linux and other POSIX systems. Use `platform.current`, or `platform.sync`.

`linux` and `portable` are the two implementations. `portable` needs only POSIX and psutil, so it also runs on
Linux, where `TURNKEEPER_PLATFORM=portable` selects it. Everything here blocks.
"""

import errno
import fcntl
import os
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol


class Socket(Protocol):
    def getsockopt(self, level: int, option: int, length: int, /) -> bytes: ...
    def getsockname(self) -> Any: ...
    def getpeername(self) -> Any: ...


class Platform(Protocol):
    #: Whether the system can have systemd. A Linux may still run without it.
    SYSTEMD: bool

    def marking_prefix(self, mark: int, program: str, cwd: str) -> list[str]:
        """The words that start `program` with this rlimit mark, and as the OOM killer's first choice."""

    def mark_running(self, pid: int, mark: int) -> None:
        """Do the same to a process that has started, if there was no prefix for it."""

    def read_mark(self, pid: int) -> int:
        """A process's rlimit mark, or -1 if it cannot be read."""

    def drop_own_mark(self) -> None: ...

    def parent(self, pid: int) -> int | None:
        """None if the process has gone."""

    def last_pid(self) -> int | None:
        """The pid that was given out last, if the system tells. Pids rise until they wrap around."""

    def lock_holders(self, file: Path, folder: Path) -> set[int]:
        """The processes that have an exclusive `flock` on either. A holder writes its pid in the file."""

    def peer_uid(self, connection: Socket) -> int | None:
        """The user at the other end of a Unix socket, if the system tells."""

    def tcp_peer_uid(self, connection: Socket) -> int | None:
        """The user at the other end of a TCP connection, if that is on this machine and the system tells."""

    def short_name(self, folder: Path) -> AbstractContextManager[str]:
        """Another path to the folder, a few dozen bytes long, for as long as the block runs."""

    def allocate(self, fd: int, length: int) -> None:
        """Lengthen a file by this many zeros, which take up disk space."""


current: Platform
if sys.platform == "linux" and os.environ.get("TURNKEEPER_PLATFORM") != "portable":
    from . import linux

    current = linux
else:
    from . import portable

    current = portable


def sync(fd: int) -> None:
    """Make a file last through a power cut. On macOS, `fsync` would leave it in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(fd, full_sync)
            return
        except OSError as exc:
            if exc.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Some file systems lack it.
                raise
    os.fsync(fd)
