"""The part of `doctor` that says what the disk holds, and what a crash has left behind."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from .....protocol import methods as m
from .....protocol.home import Home
from .....protocol.text import plural
from ...terminal.tables import disk_size
from .finding import Finding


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
