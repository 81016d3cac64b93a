"""Tells a sandboxed tree by its path, and reaches its files through no link."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePath

from ...providers.sandbox.files import open_plain, pinned

#: Begins the folder's name of each sandboxed worktree and scratch tree. Git is run in many places that know
#: only a folder, some of them after its session has gone, so the folder itself must say how to treat it.
PREFIX = "sandboxed--"
_TREE = re.compile(rf".*?/{PREFIX}[^/]*-[0-9a-f]{{12}}(?=/|$)", re.DOTALL)


def tree_around(path: str) -> str | None:
    """The sandboxed tree that the path is or is in, if there is one."""
    match = _TREE.match(path)
    return match and match[0]


def is_shared(tree: str) -> bool:
    """Whether an agent may be at work in the tree. In a scratch tree, commands and the daemon take turns."""
    return not re.search(rf"/{PREFIX}scratch-[0-9a-f]{{12}}$", tree)


@contextmanager
def beneath(path: str) -> Iterator[str]:
    """A name for `path` that no link among its folders can redirect, if it is in a sandboxed tree.

    Raises `NotADirectoryError` if one of them is a link. The last part of the path may still be one.
    """
    if (tree := tree_around(path)) is None:
        yield path
        return
    below = PurePath(path).relative_to(tree)
    with pinned(tree, below.parent) as folder:
        yield f"/proc/self/fd/{folder}/{below.name}"


def stamp_of(path: str) -> str:
    """A text that changes whenever the file is written or replaced. Empty if there is no such file."""
    with suppress(OSError), beneath(path) as safe:
        found = os.lstat(safe)
        return f"{found.st_ino} {found.st_size} {found.st_ctime_ns}"
    return ""


def read_text(path: PurePath) -> str:
    """Empty if the file cannot be read. In a sandboxed tree, no link is followed."""
    place = str(path) if tree_around(str(path)) else os.path.realpath(path)
    with suppress(OSError), beneath(place) as safe, open_plain(safe) as file:
        return os.fsdecode(file.read())
    return ""
