"""Where the daemon keeps its files, which is also how a client finds it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from . import platform

_LONGEST_SOCKET_PATH = 100


# Not an attrs class, since importing attrs would slow `turnkeeper daemon stdio` and the MCP bridge.
class _Folders(NamedTuple):
    config_folder: Path
    #: Holds the socket too, because the XDG runtime folder is unset under cron, and emptied at logout.
    state_folder: Path


class Home(_Folders):
    def __init__(self, config_folder: Path, state_folder: Path) -> None:
        #: The variables that systemd gives the service.
        self.environment = config_folder / "environment"
        self.config = config_folder / "config.toml"
        self.saved_rules = state_folder / "saved-rules.toml"
        self.journal = state_folder / "journal.db"
        self.search_index = state_folder / "search.db"
        self.sessions = state_folder / "sessions"
        self.worktrees = state_folder / "worktrees"
        #: For each worktree, a folder with the record of its landings and by-products.
        self.ledgers = state_folder / "ledgers"
        #: For each checkout of the user's own, the changes to a check's files that later jobs answer for.
        self.unaccepted = state_folder / "unaccepted"
        self.trash = state_folder / "trash"
        self.temporary = state_folder / "tmp"
        self.token = state_folder / "token"
        self.browsers = state_folder / "browsers.json"
        #: The page that leads a browser to the console's latest link.
        self.sign_in_page = state_folder / "sign-in.html"
        self.log = state_folder / "daemon.log"
        self.socket = state_folder / "control.sock"
        self.address = state_folder / "daemon.json"
        self.lock = state_folder / "daemon.lock"
        self.holder_log = state_folder / "holder.log"

    @classmethod
    def at(cls, folder: str | Path) -> "Home":
        path = Path(os.path.expanduser(folder)).absolute()  # noqa: PTH111 - Path.expanduser can raise
        return cls(path, path)

    @classmethod
    def find(cls) -> "Home":
        """`TURNKEEPER_HOME` if it is set, and otherwise the XDG folders."""
        if folder := os.environ.get("TURNKEEPER_HOME"):
            return cls.at(folder)
        import platformdirs

        return cls(platformdirs.user_config_path("turnkeeper"), platformdirs.user_state_path("turnkeeper"))

    @property
    def is_explicit(self) -> bool:
        """Whether other processes need `TURNKEEPER_HOME` to find this home, which is then one folder."""
        return self.config_folder == self.state_folder

    def checkpoints(self, session_id: str) -> Path:
        return self.sessions / session_id / "checkpoints.git"

    def check_logs(self, session_id: str) -> Path:
        """The path has no link in it, so that it is the same in the session's sandbox."""
        return self.sessions.resolve() / session_id / "checks"

    def holder_socket(self, run: str) -> Path:
        return self.state_folder / "holders" / f"{run}.sock"

    def holder_runs(self) -> list[str]:
        """The names of the holders that have a socket. Some of them may have died."""
        return sorted(path.stem for path in (self.state_folder / "holders").glob(f"{'[0-9a-f]' * 16}.sock"))

    def socket_address(self) -> AbstractContextManager[str]:
        return socket_address(self.socket)


@contextmanager
def socket_address(path: Path) -> Iterator[str]:
    """A name for the socket that fits in a `sockaddr_un`, however long the folder's path is."""
    if len(os.fsencode(path)) <= _LONGEST_SOCKET_PATH:
        yield str(path)
    else:
        with platform.current.short_name(path.parent) as folder:
            yield f"{folder}/{path.name}"
