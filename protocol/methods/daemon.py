"""The methods that describe and control the daemon itself."""

from typing import TypedDict

from attrs import frozen

from ..text import JsonObject
from .base import Method, Nothing


class Holder(TypedDict):
    pid: int
    version: str
    agents: int
    #: Whether new agents go to this holder. One from before an upgrade ends with its last agent.
    current: bool


class Daemon(TypedDict):
    pid: int
    url: str
    #: The daemon's clock, in Unix seconds.
    time: float
    draining: bool
    #: `config.toml` has been edited since it was read.
    configChanged: bool
    versions: JsonObject
    #: Tells this copy of Turnkeeper from another of the same version. Only compare it.
    installation: str
    #: The processes that hold the agents.
    holders: list[Holder]
    limits: JsonObject
    counters: JsonObject


@frozen
class DaemonInfo(Method[Daemon]):
    """The daemon's versions, limits and counters."""

    method = "daemon.info"


class Token(TypedDict):
    token: str


@frozen
class DaemonRotateToken(Method[Token]):
    """Makes a new token, and closes every TCP connection. Only through `control.sock`."""

    method = "daemon.rotateToken"


class Reloaded(TypedDict):
    #: Some of the changes take effect only after a restart.
    restartNeeded: bool


@frozen
class DaemonReload(Method[Reloaded]):
    """Reads `config.toml` again. An invalid file is refused, and changes nothing."""

    method = "daemon.reload"


@frozen
class DaemonStop(Method[Nothing]):
    """Begins to stop the daemon, and returns at once."""

    method = "daemon.stop"
    #: Let the running turns finish first.
    drain: bool = False


@frozen
class DaemonRestart(Method[Nothing]):
    """Begins to hand over to a new daemon, and returns at once. Running turns go on."""

    method = "daemon.restart"
    #: Let the running turns finish first.
    drain: bool = False
    #: Whether the daemon starts its successor, with its own environment. If not, the caller must.
    start: bool = True


class Backup(TypedDict):
    path: str
    bytes: int


@frozen
class DaemonBackup(Method[Backup]):
    """Copies the journal, as it is at one moment, to a file on the daemon's machine."""

    method = "daemon.backup"
    #: An absolute path. An existing file is replaced once the copy is whole.
    path: str


class Directory(TypedDict):
    path: str


@frozen
class DaemonDirectory(Method[Directory]):
    """The absolute path of a directory on the daemon's machine, if a session could work there."""

    method = "daemon.directory"
    #: As `cwd` in `session.create`.
    path: str


class Leftover(TypedDict):
    #: `worktree`, `folder` for a session's private folder, or `change` for a half-changed checkout.
    kind: str
    path: str
    bytes: int


class Disk(TypedDict):
    sessions: int
    #: In bytes, as are `index`, `worktrees`, `folders` and `trash`.
    journal: int
    index: int
    worktrees: int
    folders: int
    trash: int
    leftovers: list[Leftover]


@frozen
class DaemonDisk(Method[Disk]):
    """The disk space that the daemon's files take, and the folders that belong to no session."""

    method = "daemon.disk"
