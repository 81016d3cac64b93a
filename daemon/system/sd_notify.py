"""Tells systemd how the daemon is, as sd_notify(3) describes. Without systemd, it does nothing."""

import logging
import os
import socket

import trio
from attrs import frozen

logger = logging.getLogger(__name__)


@frozen
class SystemdNotifier:
    address: str | None = None
    #: The seconds of silence after which the daemon is taken to have hung.
    watchdog: float | None = None

    @classmethod
    def take_from_environment(cls) -> "SystemdNotifier":
        """The variables are removed, so that no child can speak for the daemon."""
        address, microseconds, pid = (
            os.environ.pop(name, "") for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
        )
        if not address.startswith(("/", "@")):
            return cls()
        watched = microseconds.isdecimal() and pid in ("", str(os.getpid()))
        return cls(
            "\0" + address[1:] if address[0] == "@" else address, int(microseconds) / 1e6 if watched else None
        )

    def tell(self, **fields: object) -> None:
        if self.address:
            message = "".join(f"{name}={value}\n" for name, value in fields.items())
            try:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                    channel.settimeout(0.1)  # A manager that does not read must not hold up the sessions.
                    channel.sendto(message.encode(), self.address)
            except OSError as exc:
                logger.warning("Could not notify systemd: %s.", exc)

    async def feed_watchdog(self) -> None:
        """A task and not a thread, since it is the event loop that this vouches for."""
        while self.watchdog:
            self.tell(WATCHDOG=1)
            await trio.sleep(self.watchdog / 3)
