"""What a session and a provider say to each other: orders go down, reports come up.

A provider holds no turn slot and decides nothing about turns. There is no order to abandon a
turn, because that is always done by killing the process tree, which needs no provider's help.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from attrs import asdict, frozen

from ..protocol import events
from ..protocol.errors import Problem
from ..protocol.fast_frozen import fast_frozen
from ..protocol.text import JsonObject

#: Tells an agent of a private folder that it may create, and that is deleted with the session.
FOLDER_VARIABLE = "TURNKEEPER_SESSION_FOLDER"
#: The statuses that close a tool call.
CLOSED = ("completed", "failed", "cancelled")


@frozen
class Opening:
    """The conversation that a new process is to hold."""

    cwd: str
    mcp_servers: list[JsonObject]
    #: The agent's own id for the conversation to pick up, or None to start afresh.
    resume: str | None
    #: The config options that the last process had. An agent need not list them again when it resumes.
    options: Sequence[JsonObject] = ()
    #: The conversation is being imported. Report what the agent offers of its history, before `Opened`,
    #: with the role "user" for prompts, instead of dropping it.
    with_history: bool = False
    #: The session's usage so far, to count on from where the agent reports only each turn's tokens.
    usage: events.Usage | None = None


# Orders


@frozen
class Prompt:
    turn_id: str
    blocks: list[JsonObject]


@frozen
class Cancel:
    """Ask the agent to stop. The answer, if one comes, is `Finished`."""


@frozen
class Answer:
    ref: str
    #: None answers "cancelled".
    option_id: str | None


@frozen
class Respond:
    ref: str
    #: "accept", with `content` that fits the question's form; "decline"; or "cancel".
    action: str
    content: JsonObject | None = None


@frozen
class SetOption:
    id: str
    value: Any


Order: TypeAlias = Prompt | Cancel | Answer | Respond | SetOption


# Reports. A `ref` is the provider's name for something; it means nothing outside one process.


@frozen
class Spawned:
    pid: int


@frozen
class Opened:
    """The agent is ready for a prompt, and anything that it replayed has been dropped.

    A second one says that the agent has moved to another conversation, as Claude does on /clear.
    """

    agent_session_id: str
    resumed: bool
    #: The types of content block that prompts may hold.
    accepts: tuple[str, ...]
    #: Why the conversation was not resumed, if that was asked for.
    refusal: str | None = None
    #: Whether another process could pick this conversation up.
    resumable: bool = True
    #: The transports of MCP servers that it takes besides stdio: "http", "sse".
    mcp_transports: tuple[str, ...] = ()


@fast_frozen
class Chunk:
    role: str
    ref: str | None
    content: JsonObject


@fast_frozen
class ToolUpdate:
    ref: str
    #: Whether this announces a call, rather than adds to one announced before.
    begins: bool
    status: str | None
    #: The fields of `events.Call` that are given, by their Python names. `given` makes this from one.
    call: dict[str, Any]
    #: Set when the agent made the result up: "never_ran" or "may_have_run".
    execution: str | None = None


def given(call: events.Call) -> dict[str, Any]:
    return asdict(call, recurse=False, filter=lambda _, value: value is not None)


@frozen
class Asked:
    """The agent wants approval, and waits for an `Answer` with the same `ref`."""

    ref: str
    tool: ToolUpdate
    options: list[JsonObject]


@frozen
class Questioned:
    """The agent has a question for a person, and waits for a `Respond` with the same `ref`."""

    ref: str
    message: str
    #: See `protocol.forms`.
    schema: JsonObject


@frozen
class Withdrawn:
    """The agent no longer waits on this `Asked` or `Questioned`."""

    ref: str


@frozen
class OptionSet:
    order: SetOption
    refusal: str | None = None


@frozen
class Finished:
    turn_id: str
    stop_reason: str | None = None
    error: Problem | None = None
    #: The link adds this: what the agent has written to stderr since the prompt.
    stderr: str | None = None


@frozen
class Lost:
    """The process is of no more use. Some of its tree may still be alive."""

    problem: Problem
    #: It exited or fell silent while it was resuming, so the stored conversation may be to blame.
    resuming: bool = False
    #: It said that it has no such conversation, and cannot start one in this process. The next one does.
    refused: bool = False


#: These are recorded as they are.
Remark: TypeAlias = events.Plan | events.Notice | events.Compaction | events.Subagent | events.Raw
#: Each of these replaces the last of its type.
Status: TypeAlias = events.Config | events.Usage | events.Commands | events.Info

Report: TypeAlias = (
    Spawned
    | Opened
    | Chunk
    | ToolUpdate
    | Asked
    | Questioned
    | Withdrawn
    | OptionSet
    | Finished
    | Lost
    | Remark
    | Status
)


# Translators


@frozen
class Write:
    """One line for the agent's input."""

    line: str


@frozen
class Noise:
    """A line of the agent's output that is not part of its protocol."""

    line: str


Output: TypeAlias = Report | Write | Noise


class Translator(Protocol):
    """The wire of one process, without I/O. Times are readings of a monotonic clock."""

    #: What to add to the provider's command line for this process. Other users can read these.
    arguments: Sequence[str]
    #: The step of start-up that is under way, as an error should name it; None once opened.
    phase: str | None
    #: Whether that step is the resuming of a conversation.
    resuming: bool
    #: When `wake` is next due.
    deadline: float

    def start(self) -> list[Write]: ...

    def obey(self, order: Order) -> list[Write]: ...

    def hear(self, line: str, now: float) -> list[Output]: ...

    def wake(self) -> list[Output]: ...


@frozen
class Command:
    argv: tuple[str, ...]
    #: The whole environment.
    env: Mapping[str, str]
    #: The key in config.toml with which a person can name another program, if there is one.
    setting: str | None = None


class Provider(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def description(self) -> str: ...

    @property
    def command(self) -> Command: ...

    @property
    def cancel_leaves_tools_running(self) -> bool:
        """Whether a confirmed cancel still needs the kill when a tool was open."""

    @property
    def facts(self) -> JsonObject:
        """What else `provider.list` shows, such as `signIn`, the command with which to log in."""

    def translator(self, opening: Opening) -> Translator: ...
