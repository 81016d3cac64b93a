"""Keeps the daemon's git from running anything that a sandboxed agent wrote.

Such an agent cannot write the repository's config or hooks. But its `.gitattributes` can choose a filter,
which may run a file of the tree, and it can make a nested repository with any config at all.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ...providers.interface import Command
from ..system.sandboxed_trees import tree_around

if TYPE_CHECKING:
    from .command import Git

#: For `git config --get-regexp`: the settings that an attribute can choose.
DRIVERS = r"^(filter\..+\.(clean|smudge|process|required)|merge\..+\.driver|diff\..+\.(textconv|command))$"
_HARMLESS = {"required": "false", "driver": "false", "textconv": "cat", "command": "false"}

# Git starts `git` from its exec path to look into a nested repository, and only then is GIT_DIR `.git`.
_STAND_IN = """#!/bin/sh
[ "$GIT_DIR" = .git ] && exit 0
exec "$TURNKEEPER_GIT" "$@"
"""


class SessionSandbox(Protocol):
    """`sandbox.box.Box`, which imports this package."""

    @property
    def plain_directory(self) -> str | None: ...
    def for_scratch_tree(self) -> "SessionSandbox": ...
    async def confine(self, git: "Git", command: Command, read: Sequence[str] = ()) -> Command: ...
    async def synchronise(self, git: "Git") -> None: ...


def without_drivers(names: Iterable[str]) -> dict[str, str]:
    return {name: _HARMLESS.get(name.rpartition(".")[2], "") for name in names}


def variables(env: Mapping[str, str], git: str, folder: Path) -> dict[str, str]:
    """With these, git enters no nested repository, and finds no program or library in the tree."""
    stand_in = folder / "git"
    if not stand_in.exists():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (draft := folder / "draft").write_text(_STAND_IN)
        draft.chmod(0o700)
        draft.replace(stand_in)
    kept = {name: value for name, value in env.items() if not name.startswith("LD_")}
    return kept | {"PATH": safe_path(env), "GIT_EXEC_PATH": str(folder), "TURNKEEPER_GIT": git}


def safe_path(env: Mapping[str, str]) -> str:
    folders = env.get("PATH", os.defpath).split(":")
    return ":".join(one for one in folders if os.path.isabs(one) and not tree_around(one)) or os.defpath
