"""The part of `doctor` that checks what the machine provides: SQLite, a local disk, git and bubblewrap."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from .finding import Finding

#: Landing merges with `git merge-tree --write-tree`, which came with this version.
_OLDEST_GIT = (2, 38)
_INSTALL = "Install git {}.{} or later.".format(*_OLDEST_GIT)
_SECONDS = 10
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


def examine_git(path: str) -> Finding:
    """`path` is the daemon's PATH."""
    if not (program := shutil.which("git", path=path)):
        return Finding("note", "git", "Not installed, so no session can have a worktree.", _INSTALL)
    try:
        said = subprocess.check_output([program, "--version"], stderr=subprocess.DEVNULL, timeout=_SECONDS)
    except (OSError, subprocess.SubprocessError) as exc:
        return Finding("problem", "git", f"{program} does not run: {exc}", _INSTALL)
    if not (version := re.search(r"(\d+)\.(\d+)\S*", said.decode(errors="replace"))):
        return Finding("note", "git", f"{program} does not say which version it is.", _INSTALL)
    if (int(version[1]), int(version[2])) < _OLDEST_GIT:
        return Finding(
            "problem", "git", f"{program} is version {version[0]}, too old to land work.", _INSTALL
        )
    return Finding("ok", "git", f"{program}, version {version[0]}")


def examine_sandbox(path: str) -> Finding:
    """`path` is the daemon's PATH."""
    from .....providers.sandbox import bubblewrap

    try:
        return Finding("ok", "sandbox", f"{bubblewrap.probe(path)} can make one")
    except bubblewrap.Unavailable as exc:
        return Finding("note", "sandbox", "--sandbox is refused here.", str(exc))
