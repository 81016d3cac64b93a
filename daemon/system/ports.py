"""Gives each session ten ports, so that one session's server does not answer another's check.

A lease is a link that is named after its first port, and whose target is its owner's name. So one system call
makes it, and it holds through a restart of the daemon, as the owner's servers do.
"""

import os
import socket
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path

PORT_VARIABLE = "TURNKEEPER_PORT"
PORTS_EACH = 10
#: These are above the ports that servers commonly use, and below those that Linux gives to connections.
_FIRST_PORTS = range(20_000, 32_760, PORTS_EACH)


def _is_unused(first: int) -> bool:
    for port in range(first, first + PORTS_EACH):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                return False
    return True


class Ports:
    def __init__(self, folder: Path, choices: range = _FIRST_PORTS) -> None:
        self._folder, self._choices = folder, choices

    @cached_property
    def _leases(self) -> dict[str, int]:
        """The first port of each owner, the one that has gone longest without asking first."""
        links = [link for link in self._folder.glob("*") if link.name.isdecimal() and link.is_symlink()]
        links.sort(key=lambda link: link.lstat().st_mtime_ns)
        return {str(link.readlink()): int(link.name) for link in links}

    def first_of(self, owner: str) -> int:
        self._leases[owner] = port = self._leases.pop(owner, None) or self._lease(owner)
        with suppress(OSError):
            os.utime(self._folder / str(port), follow_symlinks=False)
        return port

    def _lease(self, owner: str) -> int:
        if len(self._leases) >= len(self._choices):
            self.release(next(iter(self._leases)))
        # Starting from the owner's name makes it unlikely that another user's daemon gives the same ports.
        start, taken = zlib.crc32(owner.encode()) % len(self._choices), set(self._leases.values())
        free = [port for port in (*self._choices[start:], *self._choices[:start]) if port not in taken]
        port: int = next(filter(_is_unused, free), free[0])
        with suppress(OSError):  # On a full disk, the lease lasts only as long as this daemon.
            self._folder.mkdir(0o700, exist_ok=True)
            (self._folder / str(port)).symlink_to(owner)
        return port

    def release(self, owner: str) -> None:
        if port := self._leases.pop(owner, None):
            with suppress(OSError):
                (self._folder / str(port)).unlink()
