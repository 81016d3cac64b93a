"""The methods of `/rpc`: one class of parameters each, and the results that they share."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from attrs import Attribute, field, frozen

from . import acp
from .environment import check_environment
from .errors import Problem
from .events import DetachedProcess, Usage
from .finding import DaemonDisk as DaemonDisk
from .finding import ProviderConversations as ProviderConversations
from .finding import SessionCount as SessionCount
from .finding import SessionProcesses as SessionProcesses
from .finding import SessionPrune as SessionPrune
from .finding import SessionSearch as SessionSearch
from .finding import SessionUnlanded as SessionUnlanded
from .finding import check_filters
from .jobs import Job, JobSettings
from .limits import DENIAL_CHARACTERS, LANDING_CHARACTERS, NAME_CHARACTERS
from .text import JsonObject

SessionState: TypeAlias = Literal[
    "starting", "idle", "running", "waiting", "cancelling", "suspended", "stuck", "archived"
]
#: What a session approves without asking. See docs/approvals.md.
Approve: TypeAlias = Literal["ask", "reads", "edits", "all", "none"]


def _at_least(least: int) -> Callable[[object, "Attribute[Any]", int | None], None]:
    def check(_: object, attribute: "Attribute[Any]", value: int | None) -> None:
        if value is not None and not least <= value < 2**63:
            raise ValueError(f"needs `{attribute.name}` to be from {least} to 2^63 - 1")

    return check


def _short(_: object, attribute: "Attribute[Any]", value: str | None) -> None:
    if value is not None and len(value) > NAME_CHARACTERS:
        raise ValueError(f"needs `{attribute.name}` to be at most {NAME_CHARACTERS} characters long")


def _key(instance: object, attribute: "Attribute[Any]", value: str | None) -> None:
    # An unset shell variable would otherwise make every prompt a retry of the first.
    if value == "":
        raise ValueError("has an empty `key`; give one, or leave it out")
    _short(instance, attribute, value)


@frozen
class DaemonInfo:
    """The daemon's versions, limits and counters."""

    method: ClassVar[str] = "daemon.info"


@frozen
class DaemonRotateToken:
    """Makes a new token, and closes every TCP connection. Only through `control.sock`."""

    method: ClassVar[str] = "daemon.rotateToken"


@frozen
class DaemonReload:
    """Reads `config.toml` again. An invalid file is refused, and changes nothing."""

    method: ClassVar[str] = "daemon.reload"


@frozen
class DaemonStop:
    """Begins to stop the daemon, and returns at once."""

    method: ClassVar[str] = "daemon.stop"
    #: Let the running turns finish first.
    drain: bool = False


@frozen
class DaemonRestart:
    """Begins to hand over to a new daemon, and returns at once. Running turns go on."""

    method: ClassVar[str] = "daemon.restart"
    #: Let the running turns finish first.
    drain: bool = False
    #: Whether the daemon starts its successor, with its own environment. If not, the caller must.
    start: bool = True


@frozen
class DaemonBackup:
    """Copies the journal, as it is at one moment, to a file on the daemon's machine."""

    method: ClassVar[str] = "daemon.backup"
    #: An absolute path. An existing file is replaced once the copy is whole.
    path: str


@frozen
class ProviderList:
    """Every provider, available or not."""

    method: ClassVar[str] = "provider.list"
    #: Answer for a session that has this `env`, and not the daemon's environment.
    env: JsonObject | None = field(default=None, repr=False)

    def __attrs_post_init__(self) -> None:
        check_environment(self.env)


@frozen
class NewWorktree:
    name: str
    base: str | None = field(default=None, validator=_short)
    #: Work on this existing branch. By default, a new branch is made, and named `name`.
    branch: str | None = field(default=None, validator=_short)


@frozen
class SessionCreate:
    """Returns once the agent is ready. No session remains after a failure, or a disconnect with no `key`."""

    method: ClassVar[str] = "session.create"
    provider: str
    #: An absolute path. A leading `~` is the home of the daemon's user.
    cwd: str
    title: str | None = field(default=None, validator=_short)
    config: JsonObject = field(factory=dict)
    mcp_servers: list[JsonObject] = field(factory=list)
    key: str | None = field(default=None, validator=_key)
    approve: Approve = "ask"
    worktree: NewWorktree | None = None
    #: Import the agent's existing conversation with this id.
    agent_session_id: str | None = field(default=None, validator=_short)
    #: The session's base environment, in place of the daemon's. Names that look secret are withheld.
    env: JsonObject | None = field(default=None, repr=False)
    #: Variables that are set last, and never withheld.
    set_env: JsonObject | None = field(default=None, repr=False)
    #: Names to pass on though they look secret, from `env` or else from the daemon's environment.
    pass_env: list[str] | None = None
    #: If the agent must wait for a place under `max_processes`, return at once. The first prompt starts it.
    defer_if_crowded: bool | None = None
    #: Give the agent an MCP server named `turnkeeper`, with which it can start and direct other agents.
    delegate: bool | None = None

    def __attrs_post_init__(self) -> None:
        check_environment(self.env, self.set_env, self.pass_env)
        acp.complete_mcp_servers(self.mcp_servers)
        # The id may go on the agent's command line, so it must not look like an option.
        if (id := self.agent_session_id) is not None and not (id.isprintable() and id[:1] not in "- "):
            raise ValueError("has an `agentSessionId` that no agent would have made")
        if id and self.worktree:
            raise ValueError("cannot import into a new worktree: agents keep conversations by directory")


@frozen
class SessionFork:
    """Makes a session with the original's conversation, in the same directory or in a new worktree."""

    method: ClassVar[str] = "session.fork"
    session_id: str
    provider: str | None = None
    title: str | None = field(default=None, validator=_short)
    config: JsonObject = field(factory=dict)
    key: str | None = field(default=None, validator=_key)
    approve: Approve = "ask"
    #: Leave out all that came after this turn. Turns count from 1.
    at: int | None = field(default=None, validator=_at_least(1))
    #: The name of a new worktree and branch, which begin with the original's files and commits.
    worktree: str | None = None


@frozen
class SessionDiff:
    """The session's changes as a patch: since its worktree's merge base, or else since HEAD."""

    method: ClassVar[str] = "session.diff"
    session_id: str
    #: Only what this turn changed. Turns count from 1, and only those whose prompt reached the agent.
    turn: int | None = field(default=None, validator=_at_least(1))
    #: Return `files` in place of the patch.
    stat: bool | None = None
    #: Include the content of binary files, and return `diffBase64` if the patch is not UTF-8.
    exact: bool | None = None


@frozen
class SessionChanges:
    """The changes that `session.diff` shows, as a list of files with their hunks. Renames are found."""

    method: ClassVar[str] = "session.changes"
    session_id: str
    turn: int | None = field(default=None, validator=_at_least(1))
    #: List only this file, with its hunks even if it is large.
    path: str | None = None


@frozen
class SessionCheckpoints:
    """The recorded states of a worktree session's files, oldest first."""

    method: ClassVar[str] = "session.checkpoints"
    session_id: str


@frozen
class SessionUndo:
    """Records the present, then puts the files and the branch back. By default, it goes back one turn."""

    method: ClassVar[str] = "session.undo"
    session_id: str
    #: Go back to before this turn.
    turn: int | None = field(default=None, validator=_at_least(1))
    #: Go to the checkpoint with this name.
    to: str | None = None
    #: Even if that takes back the work of another session that shares the worktree.
    force: bool = False

    def __attrs_post_init__(self) -> None:
        if self.turn is not None and self.to is not None:
            raise ValueError("takes `turn` or `to`, not both")


@frozen
class SessionRedo:
    """Records the present, then reverses the last undo."""

    method: ClassVar[str] = "session.redo"
    session_id: str
    force: bool = False


@frozen
class SessionLand:
    """Merges the worktree's work, committed or not, into a branch. A client that hangs up cancels it."""

    method: ClassVar[str] = "session.land"
    session_id: str
    #: By default, the branch that the worktree came from.
    into: str | None = field(default=None, validator=_short)
    squash: bool = False
    #: A shell line that must succeed on the merged tree.
    check: str | None = None
    #: The commit's message.
    message: str | None = None

    def __attrs_post_init__(self) -> None:
        # An unset shell variable would otherwise make a check that always passes.
        for name, text in ("check", self.check), ("message", self.message):
            if text is not None and (not text.strip() or "\0" in text or len(text) > LANDING_CHARACTERS):
                raise ValueError(f"needs `{name}` to be text, of 1 to {LANDING_CHARACTERS} characters")


@frozen
class SessionGet:
    """One session."""

    method: ClassVar[str] = "session.get"
    session_id: str


@frozen
class SessionList:
    """The sessions that match, newest first."""

    method: ClassVar[str] = "session.list"
    provider: str | None = None
    cwd: str | None = None
    state: SessionState | None = None
    #: List archived sessions as well.
    archived: bool = False
    cursor: str | None = None
    limit: int = field(default=100, validator=_at_least(1))
    #: A title, a worktree's name or the start of an id, in any letter case.
    name: str | None = None
    id_prefix: str | None = None
    #: Only the sessions that have a `lastError`, and no turn or job under way.
    failed: bool | None = None
    #: Only the sessions that have been active since this time, in Unix seconds.
    since: float | None = None
    #: Only the sessions whose `lastActive` is before this time.
    until: float | None = None
    #: Only the sessions whose directory, or whose worktree's repository, is in one of these folders.
    within: list[str] | None = None
    #: Only this session's children.
    parent_id: str | None = None

    def __attrs_post_init__(self) -> None:
        check_filters(self.within, since=self.since, until=self.until)


@frozen
class SessionRename:
    """Sets the session's title. With an empty one, the agent's own title shows again."""

    method: ClassVar[str] = "session.rename"
    session_id: str
    title: str = field(validator=_short)


@frozen
class SessionWatch:
    """Starts `session.changed` notifications, for every session."""

    method: ClassVar[str] = "session.watch"


@frozen
class SessionSubscribe:
    """Starts `session.events` notifications from seq `after + 1`, replacing any earlier cursor."""

    method: ClassVar[str] = "session.subscribe"
    session_id: str
    after: int = field(default=0, validator=_at_least(0))
    #: Truncate any event that is larger than a page. `session.event` returns the whole event.
    abridge: bool = False


@frozen
class SessionUnsubscribe:
    """Ends the session's `session.events` notifications."""

    method: ClassVar[str] = "session.unsubscribe"
    session_id: str
    #: Ignored. Accepted because `session.subscribe` takes it.
    after: int | None = None


@frozen
class SessionHistory:
    """A page of events, oldest first. With `before` alone, returns the page that ends there."""

    method: ClassVar[str] = "session.history"
    session_id: str
    after: int | None = field(default=None, validator=_at_least(0))
    before: int | None = field(default=None, validator=_at_least(0))
    limit: int = field(default=1000, validator=_at_least(1))
    abridge: bool = False


@frozen
class SessionEvent:
    """One event's JSON text, in parts that fit a small frame."""

    method: ClassVar[str] = "session.event"
    session_id: str
    seq: int = field(validator=_at_least(1))
    offset: int = field(default=0, validator=_at_least(0))


@frozen
class SessionStderr:
    """The last 8 KiB of the agent's stderr. Empty once the process is gone; a failed turn keeps a copy."""

    method: ClassVar[str] = "session.stderr"
    session_id: str


@frozen
class SessionConfigure:
    """Sets the agent's options, by id or category, and the session's level. Null forgets a choice."""

    method: ClassVar[str] = "session.configure"
    session_id: str
    config: JsonObject = field(factory=dict)
    #: The new level also judges the approvals that are open.
    approve: Approve | None = None


@frozen
class SessionEnvironment:
    """Where the session's environment came from, and which names are withheld. Never any value."""

    method: ClassVar[str] = "session.environment"
    session_id: str


@frozen
class SessionSetEnvironment:
    """Replaces the session's `env`, and adds to its `setEnv` and `passEnv`. An idle agent is suspended."""

    method: ClassVar[str] = "session.setEnvironment"
    session_id: str
    env: JsonObject | None = field(default=None, repr=False)
    set_env: JsonObject | None = field(default=None, repr=False)
    pass_env: list[str] | None = None

    def __attrs_post_init__(self) -> None:
        check_environment(self.env, self.set_env, self.pass_env)


@frozen
class SessionHandOver:
    """Gives the session to another provider, and returns once its agent is ready. `busy` during a turn."""

    method: ClassVar[str] = "session.handOver"
    session_id: str
    provider: str


@frozen
class SessionSuspend:
    """Stops the agent's process, and returns once it is gone. Refused as `busy` during a turn."""

    method: ClassVar[str] = "session.suspend"
    session_id: str
    #: Do nothing if the agent has left a detached process running, which would be killed with it.
    spare_detached: bool | None = None


@frozen
class SessionArchive:
    """Stops the session's work by force. The session can then only be read."""

    method: ClassVar[str] = "session.archive"
    session_id: str


@frozen
class SessionDelete:
    """Stops the session by force and erases it, with its worktree if no other session works there."""

    method: ClassVar[str] = "session.delete"
    session_id: str
    #: Remove the worktree even if that destroys work.
    force: bool = False
    #: Delete nothing, but be refused as the deletion would be.
    dry_run: bool | None = None


@frozen
class TurnStart:
    """Queues a prompt, and returns once the prompt is on disk."""

    method: ClassVar[str] = "turn.start"
    session_id: str
    prompt: list[JsonObject]
    key: str | None = field(default=None, validator=_key)
    #: `steer` gives the prompt to the running turn if it can, and returns once the agent has answered.
    if_busy: Literal["queue", "reject", "interrupt", "steer"] = "queue"
    #: End the turn `cancelled`, unsent, unless the turn before it completes, and any open job ends `done`.
    if_completed: bool | None = None

    def __attrs_post_init__(self) -> None:
        acp.check_prompt(self.prompt)
        if self.if_completed and self.if_busy in ("interrupt", "steer"):
            raise ValueError(f"cannot both {self.if_busy} a turn and wait for it to complete")


@frozen
class TurnCancel:
    """Cancels turns, and returns once they have ended. Ends the job too, unless it names another's turn."""

    method: ClassVar[str] = "turn.cancel"
    session_id: str
    #: By default, the running turn.
    turn_id: str | None = None
    #: Drop the queue too.
    all: bool = False
    #: Kill the agent at once.
    force: bool = False


@frozen
class TurnPrompt:
    """The prompt of a turn, such as one in the queue."""

    method: ClassVar[str] = "turn.prompt"
    session_id: str
    turn_id: str


@frozen
class TurnWait:
    """Returns the turn's `turn.ended` event, once there is one."""

    method: ClassVar[str] = "turn.wait"
    session_id: str
    turn_id: str


@frozen
class JobStart(JobSettings):
    """Starts a job, and queues its prompt as `turn.start` does. `busy` if the session has a job open."""

    method: ClassVar[str] = "job.start"
    session_id: str
    prompt: list[JsonObject]
    key: str | None = field(default=None, validator=_key)
    if_busy: Literal["queue", "reject", "interrupt"] = "queue"
    if_completed: bool | None = None

    def __attrs_post_init__(self) -> None:
        self.check_settings()
        self.first_turn(None)

    def first_turn(self, key: str | None) -> TurnStart:
        return TurnStart(self.session_id, self.prompt, key, self.if_busy, self.if_completed)


@frozen
class JobWait:
    """Returns the job's `job.ended` event, once there is one."""

    method: ClassVar[str] = "job.wait"
    session_id: str
    #: By default, the session's latest job.
    job_id: str | None = None


@frozen
class JobCancel:
    """Ends a job with its turn or its check, unless it has ended. Returns its `job.ended` event."""

    method: ClassVar[str] = "job.cancel"
    session_id: str
    #: By default, the session's latest job.
    job_id: str | None = None


@frozen
class ApprovalAnswer:
    """Answers an approval. The first answer wins; a different answer later gets `already_resolved`."""

    method: ClassVar[str] = "approval.answer"
    session_id: str
    approval_id: str
    option_id: str
    #: With a reject option: why. The agent is told, if the approval has `takesMessage`.
    message: str | None = None

    def __attrs_post_init__(self) -> None:
        if self.message and len(self.message) > DENIAL_CHARACTERS:
            raise ValueError(f"needs `message` to be at most {DENIAL_CHARACTERS:,} characters long")


@frozen
class RuleTest:
    """What the rules in force would do if an agent asked to run this command. Nothing is run."""

    method: ClassVar[str] = "rule.test"
    command: str
    cwd: str
    provider: str | None = None
    approve: Approve = "ask"


@frozen
class RuleSave:
    """Saves the narrowest rules that allow what an open approval asks for. The approval stays open."""

    method: ClassVar[str] = "rule.save"
    session_id: str
    approval_id: str


@frozen
class QuestionAnswer:
    """Answers a question. As with `approval.answer`, the first answer wins. `content` must fit the form."""

    method: ClassVar[str] = "question.answer"
    session_id: str
    question_id: str
    content: JsonObject | None = None
    action: Literal["accept", "decline", "cancel"] = "accept"

    def __attrs_post_init__(self) -> None:
        if self.content and self.action != "accept":
            raise ValueError("has `content`, which only goes with the action `accept`")


@frozen
class RequestCancel:
    """Cancels this connection's `session.create`, `session.fork` or `session.land`, unless it has ended."""

    method: ClassVar[str] = "request.cancel"
    #: The request's `id`. That request is then refused as `busy`, and leaves nothing behind.
    request_id: int | str


@frozen
class ConsoleLink:
    """Makes a link that signs one browser in, once, within five minutes."""

    method: ClassVar[str] = "console.link"


@frozen
class ConsoleList:
    """The browsers that are signed in."""

    method: ClassVar[str] = "console.list"


@frozen
class ConsoleRevoke:
    """Signs out one browser, or all."""

    method: ClassVar[str] = "console.revoke"
    browser_id: str | None = None
    all: bool = False

    def __attrs_post_init__(self) -> None:
        if self.all == (self.browser_id is not None):
            raise ValueError("needs either `browserId` or `all`")


@frozen
class ConsoleRender:
    """Turns Markdown into HTML that is safe to show."""

    method: ClassVar[str] = "console.render"
    markdown: str


Method: TypeAlias = (
    DaemonInfo
    | DaemonRotateToken
    | DaemonReload
    | DaemonStop
    | DaemonRestart
    | DaemonBackup
    | DaemonDisk
    | ProviderList
    | ProviderConversations
    | SessionCreate
    | SessionFork
    | SessionDiff
    | SessionChanges
    | SessionCheckpoints
    | SessionUndo
    | SessionRedo
    | SessionLand
    | SessionGet
    | SessionList
    | SessionCount
    | SessionSearch
    | SessionRename
    | SessionUnlanded
    | SessionProcesses
    | SessionWatch
    | SessionSubscribe
    | SessionUnsubscribe
    | SessionHistory
    | SessionEvent
    | SessionStderr
    | SessionConfigure
    | SessionEnvironment
    | SessionSetEnvironment
    | SessionHandOver
    | SessionSuspend
    | SessionArchive
    | SessionDelete
    | SessionPrune
    | TurnStart
    | TurnCancel
    | TurnPrompt
    | TurnWait
    | JobStart
    | JobWait
    | JobCancel
    | ApprovalAnswer
    | RuleTest
    | RuleSave
    | QuestionAnswer
    | RequestCancel
    | ConsoleLink
    | ConsoleList
    | ConsoleRevoke
    | ConsoleRender
)

METHODS: dict[str, type[Method]] = {cls.method: cls for cls in get_args(Method)}


@frozen
class Process:
    generation: int
    pid: int | None
    #: `starting`, `ready`, `stopping` or `stuck`.
    state: str
    #: Resident bytes and CPU seconds of the agent with its descendants.
    memory: int | None = None
    cpu: float | None = None
    #: The first 50 of those descendants, if there are any.
    children: list[DetachedProcess] | None = None


@frozen
class Turn:
    turn_id: str


@frozen
class Worktree:
    name: str
    path: str
    branch: str
    #: The commit that the worktree was created from.
    base: str
    #: The main checkout, or the folder of a bare repository.
    repository: str
    #: The full name of the branch that the worktree came from, if it came from one.
    base_ref: str | None = None
    #: The branch was there before the worktree, and so is never deleted with it.
    existing_branch: bool | None = None
    #: In a bare repository: the checkout in which the session was started.
    checkout: str | None = None

    @property
    def origin(self) -> str:
        """The user's own folder that the worktree stands in for."""
        return self.checkout or self.repository

    @property
    def creator_id(self) -> str:
        """The id of the session that the worktree was made for."""
        return self.path.rpartition("-")[2]


@frozen
class Session:
    session_id: str
    provider: str
    cwd: str
    #: The title that a client gave the session, or else the agent's own title.
    title: str | None
    #: `starting`, `idle`, `running`, `waiting`, `cancelling`, `suspended`, `stuck` or `archived`.
    state: str
    last_seq: int
    created: float
    process: Process | None
    turn: Turn | None
    queue: list[Turn]
    #: After a failure, the queue is paused until the next prompt.
    queue_held: bool
    #: The `approval.requested` events that still await an answer.
    approvals: list[JsonObject]
    #: The `question.asked` events that still await an answer.
    questions: list[JsonObject]
    config_options: list[JsonObject]
    #: The seq of the latest `commands` event, which can be too large to repeat here.
    commands_seq: int | None
    usage: Usage | None
    agent_session_id: str | None
    #: A shell command that opens the conversation in the agent's own terminal.
    resume_command: str | None
    approve: str
    worktree: Worktree | None
    forked_from: str | None
    #: Why the session is `stuck`, if the cause cannot be stored as an event, as on a disk that has failed.
    error: Problem | None = None
    #: The latest job, if there has been one.
    job: Job | None = None
    #: The `outcome` of the turn or the job that ended last. A prompt that never started does not count.
    last_outcome: str | None = None
    #: Why that turn or job went wrong. Absent if it succeeded, or if a person stopped it.
    last_error: Problem | None = None
    #: When a turn or a job last began or ended, or else when the session was created.
    last_active: float | None = None
    #: Whether the agent takes text in the middle of a turn. False until it has first started.
    steerable: bool = False
    #: Whether the agent has the tools to start other agents.
    delegate: bool | None = None
    #: The session whose agent started this one. That session may have been deleted since.
    parent_id: str | None = None
    #: The ids of the descendants that wait for a person, if there are any.
    waiting_children: list[str] | None = None
