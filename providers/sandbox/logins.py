"""Keeps an agent's login inside a sandbox in step with the user's own, since a refresh token works once.

A mount cannot share the file. Claude Code renames a new file over it, after which the sandbox would keep the
old one. And some agents' files can name a command to run, so only new tokens may travel outwards.
"""

import hashlib
import json
import logging
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from ..confinement import Login

logger = logging.getLogger(__name__)

_LONGEST_FILE = 1024 * 1024


def with_new_tokens(old: Any, new: Any, fields: Sequence[str], path: str = "") -> Any:
    """`old`, with the values that `new` has for these fields. No field is added, emptied or retyped."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_new_tokens(one, new.get(key), fields, f"{path}.{key}") for key, one in old.items()}
    alike = any(isinstance(old, kind) and isinstance(new, kind) for kind in (str, int | float))
    return new if alike and new and any(fnmatchcase(path[1:], field) for field in fields) else old


def _read(name: str, folder: int | None = None) -> bytes | None:
    """None unless it is a plain file. The agent may have put a link or a pipe in its place."""
    with suppress(OSError):
        descriptor = os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            return os.read(descriptor, _LONGEST_FILE) if stat.S_ISREG(os.fstat(descriptor).st_mode) else None
        finally:
            os.close(descriptor)
    return None


def _replace(name: str, data: bytes, folder: int | None = None, *, durable: bool = False) -> None:
    draft = f"{name}.{secrets.token_hex(6)}.partial"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


class SharedLogin:
    """Its methods block, briefly."""

    def __init__(self, login: Login, folder: str) -> None:
        self._login = login
        self._home = Path(folder, "home")
        self._name = os.path.basename(login.place)
        #: Holds a hash of the user's file as it was last seen. After a crash, that tells which side is newer.
        self._seen = os.path.join(folder, f"login-{hashlib.sha256(os.fsencode(login.file)).hexdigest()[:12]}")
        self._complained = False

    @contextmanager
    def _inner_folder(self) -> Iterator[int]:
        with ExitStack() as stack:
            stack.callback(os.close, folder := os.open(self._home, os.O_DIRECTORY))
            for name in Path(self._login.place).parent.parts:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
                stack.callback(
                    os.close, folder := os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
                )
            yield folder

    def synchronise(self, *, leaving: bool = False) -> None:
        """If both sides have changed, the user's wins. With `leaving`, the sandbox's file is then removed."""
        try:
            with self._inner_folder() as folder:
                self._synchronise(folder)
                if leaving:
                    with suppress(FileNotFoundError):
                        os.unlink(self._name, dir_fd=folder)
        except OSError as exc:
            if not self._complained:
                logger.warning("The login in %s is not in step with a sandbox's: %s", self._login.file, exc)
            self._complained = True

    def _synchronise(self, folder: int) -> None:
        file = os.path.realpath(self._login.file)
        outer, inner = _read(file), _read(self._name, folder)
        if outer is None:  # The user has signed out.
            if inner is not None:
                os.unlink(self._name, dir_fd=folder)
            return
        seen = _read(self._seen)
        with suppress(ValueError, RecursionError):  # One side is half written. Look again later.
            old = json.loads(outer)
            if inner is None or seen != hashlib.sha256(outer).digest():
                _replace(self._name, outer, folder)
            elif (merged := with_new_tokens(old, json.loads(inner), self._login.fields)) != old:
                _replace(file, outer := json.dumps(merged, indent=2, allow_nan=False).encode(), durable=True)
            if seen != (digest := hashlib.sha256(outer).digest()):
                _replace(self._seen, digest)
