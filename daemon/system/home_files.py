"""The small files in the daemon's home: its locks, its token and its address."""

import os
import re
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ...protocol import platform
from ...protocol.encoding import read_token
from ...protocol.home import Home
from ...protocol.text import dumps
from . import home_lock


class HomeUnusable(Exception):
    pass


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        platform.sync(file.fileno())
    draft.replace(path)


@contextmanager
def _os_errors_as_unusable(home: Home) -> Iterator[None]:
    try:
        yield
    except OSError as exc:
        cause = "it is not a directory" if isinstance(exc, FileExistsError) else exc.strerror
        raise HomeUnusable(f"Cannot use {exc.filename or home.state_folder}: {cause}.") from None


@contextmanager
def occupied(home: Home) -> Iterator[Callable[[], bool]]:
    """Make the folder private and hold its locks. Yields a test of whether the home has been lost."""
    with _os_errors_as_unusable(home):
        home.state_folder.mkdir(0o700, parents=True, exist_ok=True)
        if home.state_folder.stat().st_mode & stat.S_ISVTX:
            raise HomeUnusable(
                f"{home.state_folder} is shared between users. Give Turnkeeper a folder of its own."
            )
        home.state_folder.chmod(0o700)
        home.sessions.mkdir(0o700, exist_ok=True)
    with ExitStack() as stack:
        with _os_errors_as_unusable(home):
            try:
                is_lost = stack.enter_context(home_lock.held(home))
            except BlockingIOError:
                holder = home_lock.daemon_process(home)
                raise HomeUnusable(
                    f"Another daemon (pid {holder.pid if holder else 'unknown'}) is already running in "
                    f"{home.state_folder}. Use that one, or set TURNKEEPER_HOME to another folder. "
                    "If it does not answer, `turnkeeper daemon stop --force` ends it."
                ) from None
            home.address.unlink(missing_ok=True)
        yield is_lost


def new_token(home: Home) -> str:
    with _os_errors_as_unusable(home):
        write_atomically(home.token, (token := secrets.token_urlsafe(32)) + "\n")
    return token


def ensure_token(home: Home) -> str:
    """Read the token. Make a new token on the first start, or if the file has been removed or emptied."""
    with _os_errors_as_unusable(home):
        token = ""
        with suppress(FileNotFoundError):
            token = read_token(home.token)
        token = token or new_token(home)
        home.token.chmod(0o600)
    if not re.fullmatch(r"[!-~]+", token):
        raise HomeUnusable(f"{home.token} must hold one word of ASCII. Delete it to have a new token made.")
    return token


@contextmanager
def published(home: Home, url: str) -> Iterator[None]:
    with _os_errors_as_unusable(home):
        write_atomically(home.address, text := dumps({"pid": os.getpid(), "url": url}) + "\n")
    yield
    # After a crash the file stays, and so tells of the crash. In a new home, it is another daemon's.
    with suppress(OSError):
        if home.address.read_bytes() == text.encode():
            home.address.unlink()
