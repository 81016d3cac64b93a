"""What is installed."""

from pathlib import Path

#: This release. The build reads it from here.
VERSION = "0.3.0"

#: The header in which the daemon names its version, as it accepts a WebSocket.
VERSION_HEADER = b"turnkeeper-version"

#: What `turnkeeper daemon stdio` writes first, with the version of what follows.
STDIO_READY = b"turnkeeper-stdio 1\n"

#: The version of `/rpc`. Additions do not change it.
RPC_VERSION = 1


def installation() -> str:
    """A text that changes when this package is installed again, even with the same version."""
    try:
        changed = Path(__file__).stat().st_ctime_ns
    except OSError:
        changed = 0
    return f"{VERSION} {changed} {Path(__file__).parents[1]}"
