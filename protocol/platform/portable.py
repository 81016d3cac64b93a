"""What the rest of Turnkeeper asks of a system, done with POSIX and psutil alone.

psutil and tempfile are imported late, since most commands never need them.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol


class Socket(Protocol):
    def getsockopt(self, level: int, option: int, length: int, /) -> bytes: ...
    def getsockname(self) -> Any: ...
    def getpeername(self) -> Any: ...


@contextmanager
def opened(path: str | Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    """A descriptor for the block. Unlike `open`, this takes a folder too."""
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


class Portable:
    """Any POSIX system. It has no rlimit mark, OOM score or peer credentials."""

    #: Whether the system can have systemd. A Linux may still run without it.
    SYSTEMD = False

    def marking_prefix(self, mark: int, program: str, cwd: str) -> list[str]:
        """The words that start `program` with this rlimit mark, and as the OOM killer's first choice."""
        return []

    def mark_running(self, pid: int, mark: int) -> None:
        """Do the same to a process that has started, if there was no prefix for it."""

    def run_as_batch(self, pid: int) -> None:
        """Stop the process and its later children from interrupting others when they wake."""

    def read_mark(self, pid: int) -> int:
        """A process's rlimit mark, or -1 if it cannot be read."""
        return -1

    def drop_own_mark(self) -> None:
        """Take this process out of the tree whose mark it has inherited."""

    def last_pid(self) -> int | None:
        """The pid that was given out last, if the system tells. Pids rise until they wrap around."""
        return None

    def origin(self, pid: int) -> tuple[int, float] | None:
        """A process's parent, and its start time in the system's own unit. None if it has gone.

        A system may also give None for a thread of its kernel.
        """
        import psutil

        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return process.ppid(), process.create_time()
        return None

    def read_variable(self, pid: int, name: str) -> str:
        """A variable of the environment that a process started with, or "" if it cannot be read."""
        import psutil

        with suppress(psutil.Error, OSError):
            return psutil.Process(pid).environ().get(name, "")
        return ""

    def lock_holders(self, file: Path, folder: Path) -> set[int]:
        """The processes that have an exclusive `flock` on either. A holder writes its pid in the file."""
        import psutil

        with suppress(OSError, ValueError, psutil.Error):
            pid = int(file.read_bytes())
            # The pid may be stale, so it counts only if that process has the file open.
            if os.path.realpath(file) in (opened.path for opened in psutil.Process(pid).open_files()):
                return {pid}
        return set()

    def peer_uid(self, connection: Socket) -> int | None:
        """The user at the other end of a Unix socket, if the system tells."""
        return None

    def tcp_peer_uid(self, connection: Socket) -> int | None:
        """The user at the other end of a TCP connection, if that is on this machine and the system tells."""
        import psutil

        with suppress(OSError):
            ends = connection.getpeername()[:2], connection.getsockname()[:2]
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    own = process.uids().effective == os.getuid()  # No other user's sockets can be listed.
                    if own and any((one.laddr, one.raddr) == ends for one in process.net_connections("tcp")):
                        return os.getuid()
        return None

    @contextmanager
    def short_name(self, folder: Path) -> Iterator[str]:
        """Another path to the folder, a few dozen bytes long, for as long as the block runs."""
        import tempfile

        with tempfile.TemporaryDirectory(dir="/tmp") as private:  # TMPDIR may itself be too long.
            (link := Path(private, "link")).symlink_to(folder.absolute())
            yield str(link)

    def allocate(self, fd: int, length: int) -> None:
        """Lengthen a file by this many zeros, which take up disk space."""
        size = os.fstat(fd).st_size
        end = size + length
        while size < end:
            size += os.pwrite(fd, bytes(end - size), size)
