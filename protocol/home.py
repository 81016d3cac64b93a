"""Where the daemon keeps its files, which is also how a client finds it."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import NamedTuple

from . import platform

_LONGEST_SOCKET_PATH = 100


# Not an attrs class, since importing attrs would slow `turnkeeper daemon stdio` and the MCP bridge.
class Home(NamedTuple):
    config_folder: Path
    #: Holds the socket too, because the XDG runtime folder is unset under cron, and emptied at logout.
    state_folder: Path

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

    @property
    def environment(self) -> Path:
        """The variables that systemd gives the service."""
        return self.config_folder / "environment"

    @property
    def config(self) -> Path:
        return self.config_folder / "config.toml"

    @property
    def saved_rules(self) -> Path:
        return self.state_folder / "saved-rules.toml"

    @property
    def journal(self) -> Path:
        return self.state_folder / "journal.db"

    @property
    def search_index(self) -> Path:
        return self.state_folder / "search.db"

    @property
    def sessions(self) -> Path:
        return self.state_folder / "sessions"

    @property
    def worktrees(self) -> Path:
        return self.state_folder / "worktrees"

    def checkpoints(self, session_id: str) -> Path:
        return self.sessions / session_id / "checkpoints.git"

    @property
    def ledgers(self) -> Path:
        """For each worktree, a folder with the record of its landings and by-products."""
        return self.state_folder / "ledgers"

    @property
    def trash(self) -> Path:
        return self.state_folder / "trash"

    @property
    def temporary(self) -> Path:
        return self.state_folder / "tmp"

    @property
    def token(self) -> Path:
        return self.state_folder / "token"

    @property
    def browsers(self) -> Path:
        return self.state_folder / "browsers.json"

    @property
    def sign_in_page(self) -> Path:
        """The page that leads a browser to the console's latest link."""
        return self.state_folder / "sign-in.html"

    @property
    def log(self) -> Path:
        return self.state_folder / "daemon.log"

    @property
    def socket(self) -> Path:
        return self.state_folder / "control.sock"

    @property
    def address(self) -> Path:
        return self.state_folder / "daemon.json"

    @property
    def lock(self) -> Path:
        return self.state_folder / "daemon.lock"

    @property
    def holder_log(self) -> Path:
        return self.state_folder / "holder.log"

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
