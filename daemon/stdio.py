"""The far end of `--host`: joins stdin and stdout to the daemon's socket. `protocol.ssh` is the near end."""

import os
import socket
import threading
from contextlib import suppress

from ..protocol.home import Home
from ..protocol.version import STDIO_READY

_BYTES = 256 * 1024


def join() -> bool:
    """Returns whether a daemon was there, once it has hung up, as it does when stdin has ended."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        with Home.find().socket_address() as address:
            connection.connect(address)
    except OSError:
        connection.close()
        return False

    def upwards() -> None:
        with suppress(OSError):
            while data := os.read(0, _BYTES):
                connection.sendall(data)
        with suppress(OSError):
            connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=upwards, daemon=True).start()
    data = STDIO_READY
    with connection, suppress(OSError):
        while data:
            # Go on without a reader: stdin may still hold the client's last message, such as a Stop.
            with suppress(BrokenPipeError):
                while data:
                    data = data[os.write(1, data) :]
            data = connection.recv(_BYTES)
    return True
