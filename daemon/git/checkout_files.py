"""Finds and deletes a checkout's files by their paths in git."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath


def lineage(path: str) -> list[str]:
    """The path, and the folders above it."""
    return [path, *map(str, PurePosixPath(path).parents[:-1])]


def existing_files(root: str, paths: Iterable[str]) -> list[str]:
    def exists(full: str) -> bool:
        under_a_link = os.path.realpath(folder := os.path.dirname(full)) != folder
        return not under_a_link and (os.path.islink(full) or os.path.isfile(full))

    return [path for path in paths if exists(os.path.join(root, path))]


def delete_files(root: str, paths: Iterable[str]) -> None:
    for path in paths:
        Path(root, path).unlink(missing_ok=True)
        with suppress(OSError):  # The folder has more in it.
            for folder in lineage(path)[1:]:
                Path(root, folder).rmdir()
