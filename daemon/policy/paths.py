"""Resolves the paths that a request names. This blocks, since links are read."""

import os
from collections.abc import Collection, Iterable

_MOST_PATHS, _LONGEST_PATH = 5000, 4096


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def absolute(names: Collection[str], folders: Collection[str]) -> set[str]:
    """Each name in each folder. Empty if there are too many, or one is no path."""
    if len(names) * len(folders) > _MOST_PATHS or any("\0" in n or len(n) > _LONGEST_PATH for n in names):
        return set()
    # Tools differ on whether they expand a tilde.
    forms = {*filter(None, names), *(os.path.expanduser(name) for name in names if name[:1] == "~")}
    return {form if form[0] == "/" else f"{f.rstrip('/')}/{form}" for f in folders for form in forms}


def as_written(paths: Iterable[str]) -> set[str]:
    return set(map(os.path.normpath, paths))


def real(paths: set[str]) -> set[str]:
    """The paths with links followed. Tools also differ on whether `link/..` follows the link first."""
    found, folders = set(), dict[str, str]()
    for path in paths | as_written(paths):
        folder, _, name = path.rpartition("/")
        if folder not in folders:
            folders[folder] = os.path.realpath(f"{folder}/").rstrip("/")
        path = f"{folders[folder]}/{name}"
        # Most words of a long command name no file, and `access` says so at a tenth of `realpath`'s cost.
        exists = name in ("", ".", "..") or os.access(path, os.F_OK, follow_symlinks=False)
        found.add(os.path.realpath(path) if exists else path)
    return found
