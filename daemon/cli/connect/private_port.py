"""A loopback port that only this user can connect through, to a Unix socket."""

import os
import socket
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import trio

from ....protocol import platform


def relay_in_background(listener: socket.socket, destination: Path) -> None:
    """Relay until the process ends. The port of a plain `ssh -L` would let in every user, as this one."""

    async def serve() -> None:
        listeners = [trio.SocketListener(trio.socket.from_stdlib_socket(listener))]
        await trio.serve_listeners(partial(_relay, destination), listeners)

    threading.Thread(target=trio.run, args=[serve], daemon=True).start()


async def _relay(destination: Path, near: trio.SocketStream) -> None:
    if platform.current.tcp_peer_uid(near.socket) != os.getuid():
        return
    with suppress(OSError):  # Nothing listens there while ssh reconnects.
        async with await trio.open_unix_socket(destination) as far, trio.open_nursery() as nursery:
            nursery.start_soon(_copy, near, far, nursery.cancel_scope)
            nursery.start_soon(_copy, far, near, nursery.cancel_scope)


async def _copy(source: trio.SocketStream, sink: trio.SocketStream, both_ways: trio.CancelScope) -> None:
    with suppress(trio.BrokenResourceError):
        async for data in source:
            await sink.send_all(data)
    both_ways.cancel()
