"""Lets the daemon empty a sandbox and keep it empty, so that nothing inside can race a change to its files.

Whoever runs a command holds a shared lock on the sandbox's folder, and the daemon takes an exclusive one.
The daemon can stop the agents and checks that it has started. A command of `exec` is no child of the
daemon's, so it leaves a record by which it can be killed, and holds the lock only until it has done so.
"""

import fcntl
import json
import os
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import trio

from ...protocol import platform
from ..process.kill import KILL_SECONDS, await_exit

_RETRY_SECONDS = 0.02
_EMPTYING_SECONDS = 5


def _try_lock(descriptor: int, kind: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        return True
    return False


@asynccontextmanager
async def entered(folder: str) -> AsyncIterator[None]:
    """Run a command in the sandbox during the block."""
    with platform.opened(folder, os.O_DIRECTORY) as descriptor:
        while not _try_lock(descriptor, fcntl.LOCK_SH):  # noqa: ASYNC110 - a blocking flock cannot be cancelled
            await trio.sleep(_RETRY_SECONDS)
        yield


@asynccontextmanager
async def emptied(folder: Path) -> AsyncIterator[bool]:
    """Kill the commands of `exec`. Yield whether nothing runs now. If so, nothing starts during the block."""
    if not os.path.isdir(folder):
        yield True
        return
    with platform.opened(folder, os.O_DIRECTORY) as descriptor:
        deadline = trio.current_time() + _EMPTYING_SECONDS
        while True:
            empty = _try_lock(descriptor, fcntl.LOCK_EX)
            for record in folder.glob("exec-*.json"):
                await trio.to_thread.run_sync(kill_recorded, record)
            if empty or trio.current_time() > deadline:
                break
            await trio.sleep(_RETRY_SECONDS)
        yield empty


def new_record(folder: str) -> Path:
    """The file for what bubblewrap writes to its `--info-fd`: the pid of the sandbox's first process."""
    return Path(folder, f"exec-{secrets.token_hex(6)}.json")


def kill_recorded(record: Path) -> None:
    """The kernel kills a whole sandbox with its first process. This blocks."""
    with suppress(FileNotFoundError, ValueError):  # The record may be half written.
        written, facts = record.stat().st_mtime, json.loads(record.read_bytes())
        record.unlink()
        with suppress(psutil.Error, OSError):
            first = psutil.Process(facts["child-pid"])
            # The record may be one that a crash has left, and its pid another process's by now.
            namespace = Path(f"/proc/{first.pid}/ns/pid").stat().st_ino
            if namespace == facts["pid-namespace"] and first.create_time() < written + 2:
                first.kill()
                await_exit({first}, time.monotonic() + KILL_SECONDS)
