"""A loopback port that only this user can connect through, to a Unix socket."""

import os
import socket
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from ....protocol import platform
from ....providers.sandbox.proxy import relay


def relay_in_background(listener: socket.socket, destination: Path) -> None:
    """Relay until the process ends. The port of a plain `ssh -L` would let in every user, as this one."""

    async def serve() -> None:
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
        await trio.serve_listeners(partial(_admit, destination), listeners)

    threading.Thread(target=trio.run, args=[serve], daemon=True).start()


async def _admit(destination: Path, near: trio.SocketStream) -> None:
    if platform.current.tcp_peer_uid(near.socket) != os.getuid():
        return
    with suppress(OSError):  # Nothing listens there while ssh reconnects.
        async with await trio.open_unix_socket(destination) as far:
            await relay(near, far)
