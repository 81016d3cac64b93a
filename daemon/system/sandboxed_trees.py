"""Tells a sandboxed tree by its path."""

import re

#: Begins the folder's name of each sandboxed worktree and scratch tree. Git is run in many places that know
#: only a folder, some of them after its session has gone, so the folder itself must say how to treat it.
PREFIX = "sandboxed--"
_TREE = re.compile(rf".*?/{PREFIX}[^/]*-[0-9a-f]{{12}}(?=/|$)", re.DOTALL)


def tree_around(path: str) -> str | None:
    """The sandboxed tree that the path is or is in, if there is one."""
    match = _TREE.match(path)
    return match and match[0]
