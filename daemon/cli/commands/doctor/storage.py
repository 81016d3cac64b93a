"""The part of `doctor` that checks what the journal needs: SQLite, and a local disk."""

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from .finding import Finding

_OLDEST_SQLITE = (3, 34)
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afs", "9p", "fuse.sshfs")


def examine_storage(state_folder: Path) -> Iterator[Finding]:
    yield _sqlite()
    if (kind := _file_system(state_folder)).startswith(_NETWORK_FILE_SYSTEMS):
        text = f"{state_folder} is on {kind}, where the journal is slow, and two machines can corrupt it."
        yield Finding("note", "files", text, "Set TURNKEEPER_HOME to a folder on a local disk.")


def _sqlite() -> Finding:
    import sqlite3

    version = sqlite3.sqlite_version
    fix = "Install Turnkeeper with a Python that has SQLite {}.{} or later, with FTS5.".format(
        *_OLDEST_SQLITE
    )
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        return Finding("problem", "sqlite", f"Version {version} is too old.", fix)
    try:
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.executescript("SELECT json_valid(1); CREATE VIRTUAL TABLE words USING fts5 (text)")
    except sqlite3.Error as exc:
        return Finding("problem", "sqlite", f"Version {version} was built without a part ({exc}).", fix)
    return Finding("ok", "sqlite", f"Version {version}.")


def _file_system(path: Path) -> str:
    import psutil

    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    real = Path(os.path.realpath(path))
    return next((kinds[folder] for folder in (real, *real.parents) if folder in kinds), "")
