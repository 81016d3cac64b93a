"""Small JSON files that each hold one attrs value, with the number of its format."""

import json
from pathlib import Path
from typing import TypeVar

import trio

from ...protocol.convert import from_json, to_json
from ...protocol.errors import StorageError
from .home_files import write_atomically

T = TypeVar("T")


def read_record(path: Path, kind: type[T], format: int) -> T:
    """Raises `FileNotFoundError` if there is no such file, and `Refused` if it cannot be used."""
    try:
        if (fields := json.loads(path.read_bytes())).pop("format") <= format:
            return from_json(fields, kind)
        fault = "was written by a newer Turnkeeper. Upgrade to use it"
    except FileNotFoundError:
        raise
    except Exception as exc:  # cattrs raises many kinds of exception.
        fault = f"cannot be read ({exc})"
    raise StorageError(f"{path} {fault}.")


async def write_record(path: Path, value: object, format: int) -> None:
    def write() -> None:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # The standard encoder keeps a file name that is not UTF-8.
        write_atomically(path, json.dumps({"format": format, **to_json(value)}))

    try:
        await trio.to_thread.run_sync(write)
    except OSError as exc:
        raise StorageError(f"{path} cannot be written: {exc.strerror}.") from exc
