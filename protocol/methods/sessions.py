"""The methods that create, change and delete sessions."""

from typing import NotRequired, TypedDict

from attrs import field, frozen

from .. import acp
from ..convert import Json
from ..errors import BadParameters
from ..jobs import JobSettings
from ..text import JsonObject
from .base import Method, Nothing, at_least, check_environment, check_filters, check_key, check_name
from .sandbox import check_hosts, check_ports
from .session import Approve, Session


@frozen
class NewWorktree:
    name: str
    base: str | None = field(default=None, validator=check_name)
    #: Work on this existing branch. By default, a new branch is made, and named `name`.
    branch: str | None = field(default=None, validator=check_name)


@frozen
class SessionCreate(Method[Json[Session]]):
    """Returns once the agent is ready. No session remains after a failure, or a disconnect with no `key`."""

    method = "session.create"
    cancellable = True
    provider: str
    #: An absolute path. A leading `~` is the home of the daemon's user.
    cwd: str
    title: str | None = field(default=None, validator=check_name)
    config: JsonObject = field(factory=dict)
    mcp_servers: list[JsonObject] = field(factory=list)
    key: str | None = field(default=None, validator=check_key)
    #: By default `ask`, and with `sandbox` it is `all`.
    approve: Approve | None = None
    worktree: NewWorktree | None = None
    #: Import the agent's existing conversation with this id.
    agent_session_id: str | None = field(default=None, validator=check_name)
    #: The session's base environment, in place of the daemon's. Names that look secret are withheld.
    env: JsonObject | None = field(default=None, repr=False)
    #: Variables that are set last, and never withheld.
    set_env: JsonObject | None = field(default=None, repr=False)
    #: Names to pass on though they look secret, from `env` or else from the daemon's environment.
    pass_env: list[str] | None = None
    #: If the agent must wait for a place under `max_processes`, return at once. The first prompt starts it.
    defer_if_crowded: bool = False
    #: Give the agent an MCP server named `turnkeeper`, with which it can start and direct other agents.
    delegate: bool = False
    #: Run the agent, and all that runs its files, in a sandbox. In a git repository this implies a worktree.
    sandbox: bool = False
    #: More hosts that the sandbox may reach, and ports of the machine's loopback.
    allow_hosts: list[str] | None = field(default=None, validator=check_hosts)
    allow_ports: list[int] | None = field(default=None, validator=check_ports)
    #: With no `title`: make the title from the first line of this text, such as the prompt that is to come.
    title_from: str | None = None
    #: Make no session if `job.start` would refuse these settings in it. This starts no job.
    for_job: JobSettings | None = None

    def __attrs_post_init__(self) -> None:
        check_environment(self.env, self.set_env, self.pass_env)
        if self.for_job:
            self.for_job.check_settings()
        acp.complete_mcp_servers(self.mcp_servers)
        # The id may go on the agent's command line, so it must not look like an option.
        if (id := self.agent_session_id) is not None and not (id.isprintable() and id[:1] not in "- "):
            raise BadParameters("has an `agentSessionId` that no agent would have made")
        if (self.allow_hosts or self.allow_ports) and not self.sandbox:
            raise BadParameters("allows a host or a port, which needs `sandbox`")
        if id and self.for_job:
            raise BadParameters("takes `agentSessionId` or `forJob`, not both")
        if id and self.worktree:
            raise BadParameters("cannot import into a new worktree: agents keep conversations by directory")


@frozen
class SessionFork(Method[Json[Session]]):
    """Makes a session with the original's conversation, in the same directory or in a new worktree."""

    method = "session.fork"
    cancellable = True
    session_id: str
    provider: str | None = None
    title: str | None = field(default=None, validator=check_name)
    config: JsonObject = field(factory=dict)
    key: str | None = field(default=None, validator=check_key)
    #: By default `ask`, and in a sandbox it is `all`.
    approve: Approve | None = None
    #: Leave out all that came after this turn. Turns count from 1.
    at: int | None = field(default=None, validator=at_least(1))
    #: The name of a new worktree and branch, which begin with the original's files and commits.
    #: If the original has a worktree, the default is its name with `-fork`.
    worktree: str | None = None
    #: Share the original's worktree instead.
    same_worktree: bool = False

    def __attrs_post_init__(self) -> None:
        if self.worktree is not None and self.same_worktree:
            raise BadParameters("takes `worktree` or `sameWorktree`, not both")


@frozen
class RequestCancel(Method[Nothing]):
    """Cancels this connection's `session.create`, `session.fork` or `session.land`, unless it has ended."""

    method = "request.cancel"
    #: The request's `id`. That request is then refused as `busy`, and leaves nothing behind.
    request_id: int | str


@frozen
class SessionChange(Method[Json[Session]]):
    """A method that goes straight to the session's state machine, and returns the session as it then is."""

    session_id: str


@frozen
class SessionRename(SessionChange):
    """Sets the session's title. With an empty one, the agent's own title shows again."""

    method = "session.rename"
    title: str = field(validator=check_name)


@frozen
class SessionAllow(SessionChange):
    """Lets the session's sandbox reach more. A host holds at once, and a port from the next process on."""

    method = "session.allow"
    allow_hosts: list[str] | None = field(default=None, validator=check_hosts)
    allow_ports: list[int] | None = field(default=None, validator=check_ports)


@frozen
class SessionConfigure(SessionChange):
    """Sets the agent's options, by id or category, and the session's level. Null forgets a choice."""

    method = "session.configure"
    config: JsonObject = field(factory=dict)
    #: The new level also judges the approvals that are open.
    approve: Approve | None = None


@frozen
class SessionSuspend(SessionChange):
    """Stops the agent's process, and returns once it is gone. Refused as `busy` during a turn."""

    method = "session.suspend"
    stops_work = True
    #: Do nothing if the agent has left a detached process running, which would be killed with it.
    spare_detached: bool = False


@frozen
class SessionArchive(SessionChange):
    """Stops the session's work by force. Until it is unarchived, the session can only be read."""

    method = "session.archive"
    stops_work = True


@frozen
class SessionUnarchive(SessionChange):
    """Lets an archived session be prompted again. The work that archiving stopped stays stopped."""

    method = "session.unarchive"


@frozen
class SessionHandOver(Method[Json[Session]]):
    """Gives the session to another provider, and returns once its agent is ready. `busy` during a turn."""

    method = "session.handOver"
    session_id: str
    provider: str


class Environment(TypedDict):
    #: Whose variables the session began with: the `caller`'s or the `daemon`'s.
    source: str
    withheld: list[str]


@frozen
class SessionEnvironment(Method[Environment]):
    """Where the session's environment came from, and which names are withheld. Never any value."""

    method = "session.environment"
    session_id: str


class PreparedCommand(TypedDict):
    #: A file on the daemon's machine, which only its user can read: JSON with `argv`, `env` and `cwd`.
    #: Delete it once it has been read.
    file: str


@frozen
class SessionPrepareCommand(Method[PreparedCommand]):
    """Says how a local client can run a command as the session's check would run. It runs nothing."""

    method = "session.prepareCommand"
    session_id: str
    #: The program and its arguments. With none, the session's shell.
    argv: list[str] = field(factory=list)

    def __attrs_post_init__(self) -> None:
        if self.argv[:1] == [""] or any("\0" in word for word in self.argv):
            raise BadParameters("needs a command with a program's name, and with no NUL")


class EnvironmentSet(TypedDict):
    #: False if the agent could not be suspended. It then keeps the old environment until its next start.
    applied: bool


@frozen
class SessionSetEnvironment(Method[EnvironmentSet]):
    """Replaces the session's `env`, and adds to its `setEnv` and `passEnv`. An idle agent is suspended."""

    method = "session.setEnvironment"
    session_id: str
    env: JsonObject | None = field(default=None, repr=False)
    set_env: JsonObject | None = field(default=None, repr=False)
    pass_env: list[str] | None = None

    def __attrs_post_init__(self) -> None:
        check_environment(self.env, self.set_env, self.pass_env)


class Trashed(TypedDict):
    """What existed nowhere else and was not work: ignored files, and turns that were undone."""

    #: The folder in the trash.
    path: str
    #: The first 100 of the files in it.
    files: list[str]
    count: int


class Deleted(TypedDict):
    trash: NotRequired[Trashed]
    #: The path of the session's worktree, if the worktree was not removed.
    worktreeKept: NotRequired[str]


@frozen
class SessionDelete(Method[Deleted]):
    """Stops the session by force and erases it, with its worktree if no other session works there."""

    method = "session.delete"
    stops_work = True
    session_id: str
    #: Remove the worktree even if that destroys work.
    force: bool = False
    #: Delete nothing, but be refused as the deletion would be.
    dry_run: bool = False


class PrunedSession(TypedDict):
    sessionId: str
    title: str | None
    lastActive: float
    #: About how much its events, their index, its folder and its worktree take.
    bytes: int
    trash: NotRequired[Trashed]


class SparedSession(TypedDict):
    sessionId: str
    title: str | None
    why: str


class Pruned(TypedDict):
    #: The first 1,000, newest first, as in `spared`.
    pruned: list[PrunedSession]
    prunedCount: int
    bytes: int
    #: The sessions that are old enough, and were kept.
    spared: list[SparedSession]
    sparedCount: int


@frozen
class SessionPrune(Method[Pruned]):
    """Deletes old sessions, but none that is awake or has a job, a queue or unlanded work."""

    method = "session.prune"
    #: How many seconds must have passed since a session's `lastActive`.
    older_than: float
    #: Delete nothing, but answer as the pruning would.
    dry_run: bool = False
    #: As in `session.list`.
    within: list[str] | None = None

    def __attrs_post_init__(self) -> None:
        check_filters(self.within)
        if not 0 <= self.older_than <= 1e12:
            raise BadParameters("needs `olderThan` to be from 0 to 10^12")
