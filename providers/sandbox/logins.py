"""Keeps an agent's login inside a sandbox in step with the user's own, since a refresh token works once.

A mount cannot share the file. Claude Code renames a new file over it, after which the sandbox would keep the
old one. And some agents' files can name a command to run, so only new tokens may travel outwards.

Two agents that refresh at once would send the same token, and one would fail its turn. So the proxy lets
one at a time through to the host that refreshes, under the lock that the agent itself takes outside.
"""

import ctypes
import hashlib
import json
import logging
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import Any

import trio

from ..confinement import Login
from .files import open_plain, pinned

logger = logging.getLogger(__name__)

_LONGEST_FILE = 1024 * 1024
#: Inotify's IN_CLOSE_WRITE, IN_MOVED_TO and IN_DELETE.
_CHANGES = 0x8 | 0x80 | 0x200
#: The least time between two looks, since the agent can cause any number of changes.
_PAUSE_SECONDS = 0.005
#: The longest. Inotify sees no write from another machine, and a user has only so many of its instances.
_LOOK_SECONDS = 2
#: How long a refresh may hold the lock. One that is twice as old has been left by a crash.
_LOCK_SECONDS = 8
_DIGEST_BYTES = 64
_HISTORY_BYTES = 8 * _DIGEST_BYTES


def with_new_tokens(old: Any, new: Any, fields: Sequence[str], path: str = "") -> Any:
    """`old`, with the values that `new` has for these fields. No field is added, emptied or retyped."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: with_new_tokens(one, new.get(key), fields, f"{path}.{key}") for key, one in old.items()}
    alike = any(isinstance(old, kind) and isinstance(new, kind) for kind in (str, int | float))
    return new if alike and new and any(fnmatchcase(path[1:], field) for field in fields) else old


def _tokens(login: Any, fields: Sequence[str], path: str = "") -> list[Any]:
    if isinstance(login, dict):
        return [token for key in sorted(login) for token in _tokens(login[key], fields, f"{path}.{key}")]
    return [login] if any(fnmatchcase(path[1:], field) for field in fields) else []


def _digest(value: Any) -> bytes:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest().encode()


def _read(name: str, folder: int | None = None) -> bytes | None:
    with suppress(OSError), open_plain(name, folder) as file:
        return file.read(_LONGEST_FILE)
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
        #: Holds hashes of the user's last few tokens, newest first, and then of the whole file as last seen.
        #: They tell which side has changed.
        self._seen = os.path.join(folder, f"login-{_digest(login.file)[:12].decode()}")
        self._complained = False
        self._lock = Path(login.file).with_name(login.refresh_lock or f"{self._name}.lock")
        #: While this sandbox holds the lock: its tokens when it took it, and when that was.
        self._held: tuple[bytes, float] | None = None

    def _agreed_tokens(self) -> bytes:
        return (_read(self._seen) or b"")[:_DIGEST_BYTES]

    async def may_connect(self, host: str) -> bool:
        """Wait for any other agent's refresh. False if that has used up the token that this agent has."""
        if host not in self._login.refresh_hosts:
            return True
        tokens = self._agreed_tokens()
        while not (self._held or self._try_lock(tokens)) and self._agreed_tokens() == tokens:  # noqa: ASYNC110
            await trio.sleep(0.02)
        self.synchronise()
        return self._agreed_tokens() == tokens

    def _try_lock(self, tokens: bytes) -> bool:
        """Also true if there can be no lock, as in a read-only folder."""
        try:
            with suppress(FileNotFoundError):
                if abs(time.time() - self._lock.stat().st_mtime) > 2 * _LOCK_SECONDS:
                    self._lock.rmdir()
            self._lock.mkdir()
            self._held = tokens, time.monotonic()
        except OSError as exc:
            return not isinstance(exc, FileExistsError)
        return True

    async def keep_in_step(self) -> None:
        libc = ctypes.CDLL(None)
        changes = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            while True:
                # Either folder may have been replaced. Watching one again changes nothing.
                with suppress(OSError), pinned(self._home, PurePath(self._login.place).parent) as inner:
                    for folder in (f"/proc/self/fd/{inner}", Path(self._login.file).resolve().parent):
                        libc.inotify_add_watch(changes, os.fsencode(folder), _CHANGES)
                self.synchronise()
                await trio.sleep(_PAUSE_SECONDS)
                # All sandboxes look at the same moment, so that an idle holder wakes once for them.
                with trio.move_on_after(_LOOK_SECONDS - trio.current_time() % _LOOK_SECONDS):
                    if changes < 0:
                        await trio.sleep_forever()
                    await trio.lowlevel.wait_readable(changes)
                    os.read(changes, 64 * 1024)
        finally:
            if changes >= 0:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(os.close, changes)  # It takes the kernel some 10 ms.

    def synchronise(self, *, leaving: bool = False) -> None:
        """With `leaving`, the sandbox's file is then removed."""
        try:
            with pinned(self._home, PurePath(self._login.place).parent, make=True) as folder:
                self._synchronise(folder)
                if leaving:
                    with suppress(FileNotFoundError):
                        os.unlink(self._name, dir_fd=folder)
        except OSError as exc:
            if not self._complained:
                logger.warning("The login in %s is not in step with a sandbox's: %s", self._login.file, exc)
            self._complained = True
        if self._held:
            tokens, since = self._held
            if leaving or tokens != self._agreed_tokens() or time.monotonic() > since + _LOCK_SECONDS:
                self._held = None
                with suppress(OSError):
                    self._lock.rmdir()

    def _synchronise(self, folder: int) -> None:
        file, fields = os.path.realpath(self._login.file), self._login.fields
        outer, inner, seen = _read(file), _read(self._name, folder), _read(self._seen) or b""
        if outer is None:  # The user has signed out.
            if inner is not None:
                os.unlink(self._name, dir_fd=folder)
            return
        with suppress(ValueError, RecursionError):  # The user's file is half written. Look again later.
            users = json.loads(outer)
            stale = inner is None or not seen.endswith(_digest(users))
            if inner and (refreshed := self._refreshed_inside(users, inner, seen)):
                _replace(file, outer := refreshed, durable=True)
                users = json.loads(outer)
            if stale or self._is_spent(inner or b"", users, seen):
                _replace(self._name, outer, folder)
            tokens, earlier = _digest(_tokens(users, fields)), seen[:-_DIGEST_BYTES]
            history = (earlier if earlier.startswith(tokens) else tokens + earlier)[:_HISTORY_BYTES]
            if (now := history + _digest(users)) != seen:
                _replace(self._seen, now)

    def _is_spent(self, inner: bytes, users: Any, seen: bytes) -> bool:
        """Whether the agent has blanked its tokens, or has written back some that have been replaced."""
        with suppress(ValueError, RecursionError):
            own = _tokens(json.loads(inner), self._login.fields)
            return own != _tokens(users, self._login.fields) and ("" in own or _digest(own) in seen)
        return False

    def _refreshed_inside(self, users: Any, inner: bytes, seen: bytes) -> bytes | None:
        """The user's file with the sandbox's tokens, if those are the newer ones."""
        fields = self._login.fields
        with suppress(ValueError, RecursionError):
            merged = with_new_tokens(users, json.loads(inner), fields)
            old, new = _tokens(users, fields), _tokens(merged, fields)
            # An agent outside that has lost a race to refresh may have blanked the tokens.
            outdated = seen.startswith(_digest(old)) or "" in old
            if seen and outdated and new != old and _digest(new) not in seen:
                return json.dumps(merged, indent=2, allow_nan=False).encode()
        return None
