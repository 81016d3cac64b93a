"""Goes through folders that may hold very many files. Blocking. No link is followed."""

import os
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from ...protocol.platform import opened

#: Threads are started only for a folder that holds more folders than this, at any depth.
_FEW_FOLDERS = 16
_UNLINKING_THREADS = 8


@contextmanager
def _listing(folder: str) -> Iterator[Iterator[os.DirEntry[str]]]:
    """By a descriptor, so that the kernel does not look up the folder's path again for each entry."""
    with opened(folder, os.O_DIRECTORY | os.O_NOFOLLOW) as descriptor, os.scandir(descriptor) as entries:
        yield entries


def stats(*paths: str | Path, skipped: Collection[str] = ()) -> Iterator[os.stat_result]:
    """Of each path and all that is under it. What is missing or unreadable is left out."""
    for path in map(Path, paths):
        with suppress(OSError):
            yield path.lstat()
        folders = [str(path)]
        while folders:
            with suppress(OSError), _listing(folder := folders.pop()) as entries:
                for entry in entries:
                    if not skipped or f"{folder}/{entry.name}" not in skipped:
                        yield entry.stat(follow_symlinks=False)
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(f"{folder}/{entry.name}")


def unlink_files(root: str | Path) -> None:
    """Unlink whichever files can be. Each unlink may wait for the disk, so several run at once."""
    walk, lock = os.fwalk(root), threading.Lock()

    def unlink_next_folder() -> bool:
        with suppress(OSError):
            with lock:
                if not (step := next(walk, None)):
                    return False
                names, folder = step[2], os.dup(step[3])  # The walk closes its own as it moves on.
            for name in names:
                with suppress(OSError):
                    os.unlink(name, dir_fd=folder)
            os.close(folder)
            return True
        return False

    if all(unlink_next_folder() for _ in range(_FEW_FOLDERS)):
        with ThreadPoolExecutor(_UNLINKING_THREADS) as pool:
            for _ in range(_UNLINKING_THREADS):
                pool.submit(all, iter(unlink_next_folder, False))
