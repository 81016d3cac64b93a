"""The part of `doctor` that checks the machine: the state folder and its disk, SQLite, git and bubblewrap."""

import os
import re
import shlex
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from attrs import frozen

from .....protocol import methods as m
from .....protocol.home import Home
from .....protocol.text import plural
from ...terminal.tables import disk_size

#: Landing merges with `git merge-tree --write-tree`, which came with this version.
_OLDEST_GIT = (2, 38)
_INSTALL = "Install git {}.{} or later.".format(*_OLDEST_GIT)
_SECONDS = 10
_LEAST_FREE_BYTES = 100_000_000
_OLDEST_SQLITE = (3, 34)
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afs", "9p", "fuse.sshfs")


@frozen
class Finding:
    """One line of `doctor`'s report."""

    #: "ok", "note" or "problem".
    level: str
    subject: str
    text: str
    fix: str | None = None


def examine_folder(home: Home) -> Iterator[Finding]:
    folder = home.state_folder
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        fix = "Make it one, or set TURNKEEPER_HOME to another."
        yield Finding("problem", "files", f"{nearest} is not a folder that you can write to.", fix)
    elif (free := shutil.disk_usage(nearest).free) < _LEAST_FREE_BYTES:
        fix = "Free some space. `turnkeeper prune` and `turnkeeper rm` delete sessions."
        yield Finding("problem", "files", f"The disk that holds {folder} has {free // 10**6} MB free.", fix)
    elif home.token.exists() and stat.S_IMODE(folder.stat().st_mode) & 0o077:
        fix = f"chmod 700 {shlex.quote(str(folder))}"
        yield Finding("problem", "files", f"Other users can look into {folder}.", fix)
    else:
        yield Finding("ok", "files", str(folder))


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


def disk_findings(disk: m.Disk) -> Iterator[Finding]:
    sizes = {
        "journal": disk["journal"],
        "index": disk["index"],
        "worktrees": disk["worktrees"],
        "session folders": disk["folders"],
        "trash": disk["trash"],
    }
    used = ", ".join(f"{name} {disk_size(size)}" for name, size in sizes.items())
    yield Finding("ok", "disk", f"{plural(disk['sessions'], 'session')}: {used}.")
    for leftover in disk["leftovers"]:
        path, size = shlex.quote(leftover["path"]), disk_size(leftover["bytes"])
        if leftover["kind"] == "change":
            text = f"A landing or an undo in {leftover['path']} is half done, and git is locked there."
            yield Finding(
                "problem", "checkout", text, "The daemon settles it when it can: turnkeeper daemon start"
            )
            continue
        if leftover["kind"] == "worktree":
            text = f"No session has the worktree {leftover['path']} ({size}). It may hold work."
            fix = f"Keep what you need, then: git -C {path} worktree remove --force ."
            if not Path(leftover["path"], ".git").exists():
                fix = f"Keep what you need, then: rm -r {path}"
        else:
            text = f"No session has the folder {leftover['path']} ({size}). It may hold keys."
            fix = f"rm -r {path}"
        yield Finding("note", "leftover", text, fix)


def examine_disk(home: Home, worktree_folder: Path | None) -> Iterator[Finding]:
    import sqlite3

    from ....tidy.disk import survey

    try:
        yield from disk_findings(survey(home, worktree_folder))
    except (sqlite3.Error, OSError) as exc:
        yield Finding("problem", "disk", f"{home.journal} cannot be read: {exc}.", "turnkeeper daemon start")
