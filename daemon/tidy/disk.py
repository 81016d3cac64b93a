"""Measures a home's files, and finds the folders that belong to no session. Blocking, and changes nothing.

It needs no daemon, and reads a journal of any format.
"""

import json
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from ...protocol import methods as m
from ...protocol.home import Home
from ..system.large_folders import stats

_SESSION_FOLDER = re.compile(r"[0-9a-f]{12}")
#: A folder that the config names may also hold the user's own checkouts.
_WORKTREE = re.compile(r".+-[0-9a-f]{12}")


def size_of(*paths: str | Path) -> int:
    """The disk space of these files and folders. Links are not followed, and a missing path takes none."""
    return 512 * sum(one.st_blocks for one in stats(*paths))


def database_size(path: Path) -> int:
    return size_of(*(f"{path}{suffix}" for suffix in ("", "-wal", "-shm")))


def _folders(parent: Path, name: re.Pattern[str]) -> list[str]:
    with suppress(OSError):
        return sorted(os.path.realpath(p) for p in parent.iterdir() if name.fullmatch(p.name) and p.is_dir())
    return []


def _sessions(journal: Path) -> dict[str, str | None]:
    """Each session's worktree, by id."""
    if not journal.exists():
        return {}
    # With no log beside it the file is whole, and opening it as immutable creates none.
    mode = "mode=ro" if Path(f"{journal}-wal").exists() else "immutable=1"
    with closing(sqlite3.connect(f"{journal.absolute().as_uri()}?{mode}", uri=True)) as connection:
        return dict(connection.execute("SELECT id, worktree FROM sessions"))


def _leftovers(kind: str, paths: Iterable[str]) -> list[m.Leftover]:
    found = [m.Leftover(kind=kind, path=path, bytes=size_of(path)) for path in paths]
    return [leftover for leftover in found if os.path.lexists(leftover["path"])]


def _half_changed(home: Home) -> Iterator[str]:
    """The checkouts in which a landing or an undo has begun, and has been neither finished nor taken back."""
    for path in home.sessions.glob("change-*.*"):
        with suppress(OSError, ValueError, KeyError):
            note = json.loads(path.read_bytes())
            yield note["checkout"] or note["repository"]


def survey(home: Home, worktree_folder: Path | None) -> m.Disk:
    """`worktree_folder` is the config's. Raises `sqlite3.Error` if the journal cannot be read."""
    # A session is stored before its folders are made. List them first, or a new one would look left over.
    folders = _folders(home.sessions, _SESSION_FOLDER)
    parents = filter(None, {home.worktrees, worktree_folder})
    worktrees = {path for parent in parents for path in _folders(parent, _WORKTREE)}
    # A scratch tree has a note of its name. Its user or the next start removes both.
    noted = tuple(note.stem for note in home.sessions.glob("scratch-*.json"))
    worktrees = {path for path in worktrees if not path.endswith(noted)}
    sessions = _sessions(home.journal)
    in_use = set(filter(None, sessions.values()))
    owned = {path for path in folders if os.path.basename(path) in sessions}
    return {
        "sessions": len(sessions),
        "journal": database_size(home.journal),
        "index": database_size(home.search_index),
        "worktrees": size_of(*in_use),
        "folders": size_of(*owned, *home.ledgers.glob("*")),
        "trash": size_of(*home.trash.glob("*")),
        "leftovers": [
            *(m.Leftover(kind="change", path=place, bytes=0) for place in _half_changed(home)),
            *_leftovers("worktree", sorted(worktrees - in_use)),
            *_leftovers("folder", sorted(set(folders) - owned)),
        ],
    }
