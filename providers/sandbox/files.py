"""Opens and adds files where an agent can write, and so can make any name a link or a pipe at any moment."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedReader
from pathlib import Path, PurePath


@contextmanager
def pinned(root: str | Path, below: PurePath, *, make: bool = False) -> Iterator[int]:
    """Open a folder below `root`, through no link. A later rename cannot redirect the descriptor."""
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(root, os.O_DIRECTORY))
        for name in below.parts:
            if make:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            stack.callback(os.close, folder := os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder))
        yield folder


def open_plain(name: str, folder: int | None = None) -> BufferedReader:
    """Open a file for reading, unless it is a link, a pipe or the like."""
    descriptor = os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a plain file", name)
    return open(descriptor, "rb")


def add_file(folder: int, name: str, text: str, mode: int = 0o666) -> None:
    """Write a file in a `pinned` folder, unless the name is taken."""
    with suppress(FileExistsError):
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.write(os.fsencode(text))


def add_link(folder: int, name: str, target: str | Path) -> None:
    with suppress(FileExistsError):
        os.symlink(target, name, dir_fd=folder)


def mark_as_cache(folder: int) -> None:
    add_file(folder, ".gitignore", "*\n")
    add_file(folder, "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55\n")
