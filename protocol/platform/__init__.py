"""Everything that differs between Linux and other POSIX systems. Use `platform.current`, or `platform.sync`.

`Portable` says what each operation does. It also runs on Linux, where `TURNKEEPER_PLATFORM=portable` selects
it. Everything here blocks.
"""

import errno
import fcntl
import os
import sys

from .portable import Portable
from .portable import opened as opened

current = Portable()
if sys.platform == "linux" and os.environ.get("TURNKEEPER_PLATFORM") != "portable":
    from .linux import Linux

    current = Linux()


def sync(fd: int) -> None:
    """Make a file last through a power cut. On macOS, `fsync` would leave it in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(fd, full_sync)
            return
        except OSError as exc:
            if exc.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Some file systems lack it.
                raise
    os.fsync(fd)
