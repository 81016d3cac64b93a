"""The browsers that are signed in, and the single-use codes that sign a browser in."""

import hashlib
import json
import logging
import os
import secrets
import time

from attrs import field, frozen

from ....protocol.convert import from_json, to_json
from ....protocol.errors import NotFound, StorageError
from ....protocol.home import Home
from ....protocol.methods import Browser
from ....protocol.text import clip, dumps
from ...system import home_files

logger = logging.getLogger(__name__)

CODE_SECONDS = 300
#: The limit on signed-in browsers, and on unused codes. Beyond the limit, the oldest is dropped.
_MAX_ENTRIES = 100
_VERSION = 2


@frozen
class _Saved:
    token: str
    browsers: dict[str, Browser]
    #: The uid that each browser signed in from, or None for another machine. Version 1 did not record it.
    users: dict[str, int | None] = field(factory=dict)
    version: int = 1


def _digest(secret: str) -> str:
    """Only digests are kept, so neither the file nor the time that a lookup takes gives a secret away."""
    return hashlib.sha256(secret.encode()).hexdigest()


class Browsers:
    """A credential is tied to the token that was current when it was issued, so a new token revokes all."""

    def __init__(self, home: Home, token: str) -> None:
        self._path = home.browsers
        self._token = _digest(token)
        # Deadlines use the wall clock, since the monotonic clock stands still while a laptop sleeps.
        self._codes: dict[str, float] = {}
        self._browsers: dict[str, Browser] = {}
        self._users: dict[str, int | None] = {}
        try:
            saved = from_json(json.loads(self._path.read_bytes()), _Saved)
        except FileNotFoundError:
            return
        except (OSError, ValueError, ExceptionGroup) as exc:
            logger.warning("Cannot read %s (%s), so browsers must sign in again.", self._path, exc)
            return
        if saved.token == self._token:
            self._browsers, self._users = saved.browsers, saved.users

    def invite(self) -> str:
        code = secrets.token_urlsafe(24)
        expires = time.time() + CODE_SECONDS
        self._codes = dict([*self._codes.items(), (_digest(code), expires)][-_MAX_ENTRIES:])
        return code

    def spend(self, code: str) -> bool:
        """Use up a code, and return whether it was still valid."""
        return time.time() < self._codes.pop(_digest(code), 0)

    def admit(self, user_agent: str, user: int | None) -> str:
        """Sign a new browser in, and return its credential, which only `user` can present."""
        credential = secrets.token_urlsafe(32)
        browser = Browser(
            browserId=secrets.token_hex(4), userAgent=clip(user_agent), created=round(time.time(), 3)
        )
        self._users[_digest(credential)] = user
        self._save(dict([*self._browsers.items(), (_digest(credential), browser)][-_MAX_ENTRIES:]))
        return credential

    def knows(self, credential: str) -> bool:
        return _digest(credential) in self._browsers

    def belongs_to(self, credential: str, user: int | None) -> bool:
        if (key := _digest(credential)) in self._users:
            return user == self._users[key]
        return user in (os.getuid(), 0, None)

    def describe(self) -> list[Browser]:
        return list(self._browsers.values())

    def revoke(self, browser_id: str | None) -> list[str]:
        """Revoke one browser or, with None, every browser and every unused code. Return the browsers' ids."""
        gone = {
            key: b["browserId"] for key, b in self._browsers.items() if browser_id in (None, b["browserId"])
        }
        if browser_id is not None and not gone:
            message = f"No browser `{clip(browser_id)}` is signed in. `turnkeeper web --list` has their ids."
            raise NotFound(message)
        self._save({key: browser for key, browser in self._browsers.items() if key not in gone})
        if browser_id is None:
            self._codes = {}
        return list(gone.values())

    def _save(self, browsers: dict[str, Browser]) -> None:
        users = {key: user for key, user in self._users.items() if key in browsers}
        saved = _Saved(self._token, browsers, users, _VERSION)
        try:
            home_files.write_atomically(self._path, dumps(to_json(saved)) + "\n")
        except OSError as exc:
            message = f"Cannot write {self._path}: {exc.strerror}. Check its disk, then try again."
            raise StorageError(message) from None
        self._browsers, self._users = browsers, users
