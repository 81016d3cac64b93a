"""Finds and deletes a checkout's files, without git."""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ..system.large_folders import unlink_files


def lineage(path: str) -> list[str]:
    """The path, and the folders above it."""
    return [path, *map(str, PurePosixPath(path).parents[:-1])]


def is_folder(path: str | Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def existing_files(root: str, paths: Iterable[str]) -> list[str]:
    def exists(full: str) -> bool:
        under_a_link = os.path.realpath(folder := os.path.dirname(full)) != folder
        return not under_a_link and (os.path.islink(full) or os.path.isfile(full))

    return [path for path in paths if exists(os.path.join(root, path))]


def remove_empty_folders(root: str, paths: Iterable[str]) -> None:
    """Remove each of the paths that is an empty folder, and the empty folders above each."""
    folders = {folder for path in paths for folder in lineage(path)}
    for folder in sorted(folders, reverse=True):
        if os.path.realpath(full := os.path.join(root, folder)) == full:
            with suppress(OSError):
                os.rmdir(full)


def remove_tree(root: str | Path) -> None:
    """Remove a folder, if it exists, even with read-only folders in it, as in Go's and Bazel's caches."""
    if is_folder(root):
        unlink_files(root)
    shutil.rmtree(root, ignore_errors=True)
    if os.path.islink(root):
        os.unlink(root)
    elif os.path.lexists(root):
        os.chmod(root, stat.S_IRWXU)
        for parent, names, _ in os.walk(root):
            for folder in filter(is_folder, (os.path.join(parent, name) for name in names)):
                os.chmod(folder, stat.S_IRWXU)
        shutil.rmtree(root)
