"""On the built-in agent's PYTHONPATH, this kills it at one write to its log.

The file `die` in the working directory holds the write's number, and "torn" or "whole".
"""

import os
import signal
from pathlib import Path

_write, _count = os.write, 0


def _fatal_write(fd, data):
    global _count
    if not Path(f"/proc/self/fd/{fd}").readlink().name.endswith(".jsonl") or not Path("die").exists():
        return _write(fd, data)
    number, how = Path("die").read_text().split()
    _count += 1
    if _count < int(number):
        return _write(fd, data)
    Path("die").unlink()
    _write(fd, data[: len(data) // 2] if how == "torn" else data)
    return os.kill(os.getpid(), signal.SIGKILL)


os.write = _fatal_write
