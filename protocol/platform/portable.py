"""The `Platform` of any other POSIX system. It has no rlimit mark, OOM score or peer credentials.

psutil is imported late, since most commands never need it.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import Socket

SYSTEMD = False


def marking_prefix(mark: int, program: str, cwd: str) -> list[str]:
    return []


def mark_running(pid: int, mark: int) -> None:
    pass


def read_mark(pid: int) -> int:
    return -1


def last_pid() -> int | None:
    return None


def drop_own_mark() -> None:
    pass


def parent(pid: int) -> int | None:
    import psutil

    with suppress(psutil.Error):
        return psutil.Process(pid).ppid()
    return None


def lock_holders(file: Path, folder: Path) -> set[int]:
    """The pid in the file may be stale, so it counts only if that process has the file open."""
    import psutil

    with suppress(OSError, ValueError, psutil.Error):
        pid = int(file.read_bytes())
        if os.path.realpath(file) in (opened.path for opened in psutil.Process(pid).open_files()):
            return {pid}
    return set()


def peer_uid(connection: Socket) -> None:
    return None


def tcp_peer_uid(connection: Socket) -> int | None:
    """Only this user's own sockets can be listed, so any other user is unknown."""
    import psutil

    with suppress(OSError):
        ends = connection.getpeername()[:2], connection.getsockname()[:2]
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                own = process.uids().effective == os.getuid()
                if own and any((one.laddr, one.raddr) == ends for one in process.net_connections("tcp")):
                    return os.getuid()
    return None


@contextmanager
def short_name(folder: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir="/tmp") as private:  # TMPDIR may itself be too long.
        (link := Path(private, "link")).symlink_to(folder.absolute())
        yield str(link)


def allocate(fd: int, length: int) -> None:
    size = os.fstat(fd).st_size
    end = size + length
    while size < end:
        size += os.pwrite(fd, bytes(end - size), size)
