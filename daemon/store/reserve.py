"""A file that holds disk space back, so that a daemon on a full disk can still start, stop turns and delete.

The space is given up in small parts, because whatever has filled the disk may take what is left over.
"""

import os
from contextlib import suppress
from pathlib import Path

from ...protocol import platform

_PART_BYTES = 1024 * 1024
RESERVE_BYTES = 8 * _PART_BYTES


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.whole = False

    def release(self) -> bool:
        """Give up one part. Returns False if nothing was left to give up."""
        self.whole = False
        with suppress(OSError):
            if size := self._path.stat().st_size:
                os.truncate(self._path, max(0, size - _PART_BYTES))
                return True
        return False

    def refill(self) -> bool:
        """Take back what there is room for, leaving one part free. Returns whether the reserve is whole."""
        if self.whole:
            return True
        with suppress(OSError):
            self._path.touch(0o600)
            with self._path.open("r+b") as file:
                size = os.fstat(file.fileno()).st_size
                try:
                    while size < RESERVE_BYTES:
                        platform.current.allocate(file.fileno(), 2 * _PART_BYTES)
                        file.truncate(size := size + _PART_BYTES)
                finally:
                    file.truncate(size)
            self.whole = True
        return self.whole
