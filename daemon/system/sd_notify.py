"""Reports the daemon's status to systemd, as sd_notify(3) describes. Without systemd, it does nothing."""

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
        """Read and remove systemd's variables, so that no child process can notify in the daemon's name."""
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
                    channel.settimeout(0.1)  # If systemd is not reading, the sessions must not be held up.
                    channel.sendto(message.encode(), self.address)
            except OSError as exc:
                logger.warning("Could not notify systemd: %s.", exc)

    async def feed_watchdog(self) -> None:
        """Ping the watchdog. This is a task, not a thread, so that the pings stop if the event loop hangs."""
        while self.watchdog:
            self.tell(WATCHDOG=1)
            await trio.sleep(self.watchdog / 3)
