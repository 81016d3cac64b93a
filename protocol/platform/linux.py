"""What Linux does better than `Portable`, mostly through /proc."""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import linux_marks
from .portable import Portable, Socket, opened

#: An exclusive `flock` and its holder's pid, as /proc/locks and /proc/PID/fdinfo list them.
_EXCLUSIVE = re.compile(r"\d: FLOCK +ADVISORY +WRITE +(\d+) ")
_CREDENTIALS = struct.Struct("iII")
#: PF_KTHREAD. These are most of a process table, and belong to no tree.
_KERNEL_THREAD = 0x00200000


class Linux(Portable):
    SYSTEMD = True

    marking_prefix = staticmethod(linux_marks.marking_prefix)
    mark_running = staticmethod(linux_marks.mark_running)
    read_mark = staticmethod(linux_marks.read_mark)
    drop_own_mark = staticmethod(linux_marks.drop_own_mark)

    def run_as_batch(self, pid: int) -> None:
        with suppress(OSError):
            if os.sched_getscheduler(pid) == os.SCHED_OTHER:  # Any other policy is the user's choice.
                os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))

    def last_pid(self) -> int | None:
        # A container may be shown its host's /proc/loadavg, but this file is of its own namespace.
        with suppress(OSError, ValueError), opened("/proc/sys/kernel/ns_last_pid") as file:
            return int(os.read(file, 32))
        return None

    def origin(self, pid: int) -> tuple[int, float] | None:
        with suppress(OSError, IndexError):
            fields = _about(pid, "stat").rpartition(b")")[2].split()
            if not int(fields[6]) & _KERNEL_THREAD:
                return int(fields[1]), int(fields[19])
        return None

    def read_variable(self, pid: int, name: str) -> str:
        with suppress(OSError):
            rest = (b"\0" + _about(pid, "environ")).partition(f"\0{name}=".encode())[2]
            return os.fsdecode(rest.partition(b"\0")[0])
        return ""

    def lock_holders(self, file: Path, folder: Path) -> set[int]:
        """The kernel is asked, so this works even if the file has been deleted."""
        with suppress(OSError):
            pids = set(map(int, _EXCLUSIVE.findall(Path("/proc/locks").read_text("ascii"))))
            return {pid for pid in pids if _holds(pid, file, folder)}
        return set()

    def peer_uid(self, connection: Socket) -> int:
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        _, uid, _ = _CREDENTIALS.unpack(credentials)
        return int(uid)

    def tcp_peer_uid(self, connection: Socket) -> int | None:
        with suppress(OSError):
            ends = connection.getpeername(), connection.getsockname()
            for table in ("tcp", "tcp6"):
                wanted = [_as_listed(table, *end[:2]) for end in ends]
                with Path("/proc/net", table).open(encoding="ascii") as rows:
                    for row in map(str.split, rows):
                        # A socket that has been closed has no inode, and is listed as root's.
                        if row[1:3] == wanted and row[9] != "0":
                            return int(row[7])
        return None

    @contextmanager
    def short_name(self, folder: Path) -> Iterator[str]:
        with opened(folder, os.O_DIRECTORY) as fd:
            yield f"/proc/self/fd/{fd}"

    def allocate(self, fd: int, length: int) -> None:
        os.posix_fallocate(fd, os.fstat(fd).st_size, length)


def _about(pid: int, name: str) -> bytes:
    # psutil would make far more system calls, and a thread must regain the GIL after each.
    with opened(f"/proc/{pid}/{name}") as file:
        return b"".join(iter(lambda: os.read(file, 65536), b""))


def _holds(pid: int, file: Path, folder: Path) -> bool:
    lock = os.path.realpath(file)
    names = lock, f"{lock} (deleted)", os.path.realpath(folder)
    with suppress(OSError):
        # A file in a container may have the same path as this one.
        if not Path(f"/proc/{pid}/root", os.path.realpath(file.parent)[1:]).samefile(file.parent):
            return False
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                details = Path(f"/proc/{pid}/fdinfo", link.name)
                if str(link.readlink()) in names and _EXCLUSIVE.search(details.read_text("ascii")):
                    return True
    return False


def _as_listed(table: str, host: str, port: int) -> str:
    """An address as /proc/net writes it. An IPv6 socket can reach an IPv4 address, in its mapped form."""
    if table == "tcp6" and ":" not in host:
        host = f"::ffff:{host}"
    packed = socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host.partition("%")[0])
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed)) + f":{port:04X}"
