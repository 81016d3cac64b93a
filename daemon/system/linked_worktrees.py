"""Finds the linked worktrees around a directory by their files, with no run of git. Blocking."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Linked(NamedTuple):
    root: Path
    #: Its own folder, below the repository's `worktrees`.
    git_folder: Path

    @property
    def main_checkout(self) -> Path | None:
        """None if the repository is bare."""
        return self.git_folder.parents[2] if self.git_folder.match(".git/worktrees/*") else None


def _named_in(file: Path) -> Path:
    return (file.parent / os.fsdecode(file.read_bytes()).removeprefix("gitdir: ").strip()).resolve()


def linked_worktrees(cwd: str) -> Iterator[Linked]:
    """The innermost comes first. A folder counts only if the repository names it too."""
    for folder in (Path(cwd), *Path(cwd).parents):
        with suppress(OSError, ValueError):
            if _named_in((own := _named_in(folder / ".git")) / "gitdir") == folder / ".git":
                yield Linked(folder, own)
