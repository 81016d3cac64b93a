"""What a session and a provider say to each other: orders go down, reports come up.

A provider holds no turn slot and decides nothing about turns. There is no order to abandon a
turn, because that is always done by killing the process tree, which needs no provider's help.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from attrs import asdict, frozen
from msgspec import Struct

from ..protocol import events
from ..protocol.errors import Problem
from ..protocol.text import JsonObject
from .confinement import Confinement, Needs

#: Names a private folder that the agent may create. The folder is deleted with the session.
FOLDER_VARIABLE = "TURNKEEPER_SESSION_FOLDER"
#: The statuses that close a tool call.
CLOSED = ("completed", "failed", "cancelled")


@frozen
class Opening:
    """The conversation that a new process is to hold."""

    cwd: str
    mcp_servers: list[JsonObject]
    #: The agent's own id for the conversation to resume, or None to start afresh.
    resume: str | None
    #: The config options that the last process had. An agent need not list them again when it resumes.
    options: Sequence[JsonObject] = ()
    #: Whether the conversation is being imported. If so, report the history that the agent offers instead of
    #: dropping it. Report it before `Opened`, with the role "user" for prompts.
    with_history: bool = False
    #: The usage that was last reported for the conversation to resume. Add to it if the agent reports only
    #: each turn's tokens. A new conversation counts from zero: the session adds its conversations up.
    usage: events.Usage | None = None
    #: A `Finished.bookmark` from another session. Begin with a copy of that conversation up to there, and
    #: report it as resumed.
    fork_at: str | None = None


# Orders


@frozen
class Budget:
    """What a turn may spend. The link cancels a turn as soon as a `Usage` shows that it has."""

    tokens: int | None = None
    cost: float | None = None
    #: If this is set, a cost in any other currency does not count.
    currency: str | None = None


@frozen
class Prompt:
    turn_id: str
    blocks: list[JsonObject]
    #: With a budget, report `Usage` as often as the agent can be made to give it.
    budget: Budget | None = None


@frozen
class Steer:
    """Give this turn more text, and answer with `Steered`. Only an agent that is `steerable` is sent this.

    If that turn is over or is being cancelled, keep the text from the agent. `Finished` says that every
    text without an answer was not taken, so hold it back while the agent may yet take one. If the agent
    begins a turn of its own for a text that it has taken, report `Finished` only when that has ended too.
    """

    ref: str
    turn_id: str
    blocks: list[JsonObject]


@frozen
class Cancel:
    """Ask the agent to stop. The answer, if one comes, is `Finished`.

    Between turns, this is about work that the agent has begun by itself, and has no answer.
    """


@frozen
class Answer:
    ref: str
    #: None answers "cancelled".
    option_id: str | None
    #: Why the call was denied, if a person said so or a rule did it. Tell the agent, where there is room.
    message: str | None = None
    #: Regular expressions for the absolute paths that an allowed search must skip, if the agent can.
    hidden_paths: tuple[str, ...] = ()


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


Order: TypeAlias = Prompt | Steer | Cancel | Answer | Respond | SetOption


# Reports. A `ref` is the provider's name for something; it means nothing outside one process.


@frozen
class Spawned:
    pid: int


@frozen
class Opened:
    """The agent is ready for a prompt, and anything that it replayed has been dropped.

    A second `Opened` says that the agent has moved to another conversation, as Claude does on /clear.
    """

    agent_session_id: str
    resumed: bool
    #: The types of content block that prompts may hold.
    accepts: tuple[str, ...]
    #: Why the conversation was not resumed, if that was asked for.
    refusal: str | None = None
    #: Whether another process could resume this conversation.
    resumable: bool = True
    #: The MCP transports that the agent supports besides stdio: "http", "sse".
    mcp_transports: tuple[str, ...] = ()
    #: Whether the translator obeys `Steer`.
    steerable: bool = False
    #: The link adds the pid that the system gave out last. Descendants up to it are parts of the agent.
    last_pid: int | None = None


# Floods consist of the next two. As structs, they are built, encoded and decoded with no Python code.


class Chunk(Struct, frozen=True, array_like=True, tag=0, gc=False):
    role: str
    ref: str | None
    content: JsonObject


class ToolUpdate(Struct, frozen=True, array_like=True, tag=1, gc=False):
    ref: str
    #: Whether this announces a call, rather than adds to one announced before.
    begins: bool
    status: str | None
    #: The fields of `events.Call` that are set, by their Python names. See `given`.
    call: dict[str, Any]
    #: Set when the agent made the result up: "never_ran" or "may_have_run".
    execution: str | None = None


def given(call: events.Call) -> dict[str, Any]:
    return asdict(call, recurse=False, filter=lambda _, value: value is not None)


@frozen
class SubagentSaid:
    """One whole message from a subagent of the agent's own."""

    #: The ref and the title of the tool call that gave the subagent its task.
    ref: str
    title: str
    text: str


@frozen
class Asked:
    """The agent wants approval, and waits for an `Answer` with the same `ref`."""

    ref: str
    tool: ToolUpdate
    options: list[JsonObject]
    #: Why the agent wants a person to decide, if it does. No level but `all` then answers.
    reserved: str | None = None
    #: Whether `Answer.message` would reach the agent.
    takes_message: bool = False
    #: The call is a read that needs no approval. Unless a rule guards it, it is allowed with no event.
    routine: bool = False


@frozen
class Questioned:
    """The agent has a question for a person, and waits for a `Respond` with the same `ref`."""

    ref: str
    message: str
    #: See `protocol.forms`.
    schema: JsonObject
    #: False if the agent goes on working meanwhile, so that its turn's clocks run.
    blocking: bool = True


@frozen
class Withdrawn:
    """The agent no longer waits on this `Asked` or `Questioned`."""

    ref: str


@frozen
class OptionSet:
    order: SetOption
    refusal: str | None = None


@frozen
class Steered:
    """The answer to a `Steer`. A text that is not `taken` becomes the next prompt."""

    ref: str
    taken: bool
    #: The text waits for the agent's next step. Answer again, without this, once the agent has read it.
    #: If the turn finishes first, the session puts the text ahead of the next prompt.
    unread: bool = False
    #: The agent never answered. It may have read the text, which therefore counts as taken, with a warning.
    unconfirmed: bool = False


@frozen
class Finished:
    turn_id: str
    stop_reason: str | None = None
    error: Problem | None = None
    #: What the agent has written to stderr since the prompt. The link fills this in.
    stderr: str | None = None
    #: If a cancel came just as a tool started, this agent may have left the tool running.
    may_miss_new_tools: bool = False
    #: Names the end of this turn for `Opening.fork_at`, if the agent can fork its conversation.
    bookmark: str | None = None


@frozen
class Lost:
    """The agent's process can no longer be used. Some of its tree may still be alive."""

    problem: Problem
    #: This happened while the agent was resuming, so the stored conversation may be the cause.
    resuming: bool = False
    #: The agent has no such conversation, and this process cannot start a new one. The next process will.
    refused: bool = False
    #: With `resuming`: the agent replied with an error, rather than exiting or timing out.
    answered: bool = False
    #: The agent's output has ended, and all of it has been reported. The link fills this in.
    exited: bool = False


@frozen
class OverBudget:
    """The link has cancelled this turn, because it has spent its `Prompt.budget`."""

    turn_id: str


@frozen
class Window:
    name: str
    #: The share that has been used, from 0 to 1.
    used: float
    resets_at: float | None = None


@frozen
class Quota:
    """How much of the account's plan has been used. This is no event of the session's."""

    windows: list[Window]


#: Reports that are recorded unchanged.
Remark: TypeAlias = events.Plan | events.Notice | events.Compaction | events.Subagent | events.Raw
#: Reports that each replace the previous report of the same type.
Status: TypeAlias = events.Config | events.Usage | events.Commands | events.Info

Report: TypeAlias = (
    Spawned
    | Opened
    | Chunk
    | ToolUpdate
    | SubagentSaid
    | Asked
    | Questioned
    | Withdrawn
    | OptionSet
    | Steered
    | Finished
    | Lost
    | OverBudget
    | Quota
    | events.SandboxRefused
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
    """Speaks the protocol of one agent process, without I/O. Times come from a monotonic clock."""

    #: What to add to the provider's command line for this process. Other users can read these arguments.
    arguments: Sequence[str]
    #: The step of start-up that is under way, as an error should name it; None once opened.
    phase: str | None
    #: Whether that step is the resuming of a conversation.
    resuming: bool
    #: When `wake` is next due.
    deadline: float

    def start(self) -> Sequence[Output]: ...

    def obey(self, order: Order) -> Sequence[Output]: ...

    def hear(self, line: str, now: float) -> list[Output]: ...

    def wake(self) -> list[Output]: ...


@frozen
class Command:
    argv: tuple[str, ...]
    #: The whole environment.
    env: Mapping[str, str]
    #: The key in config.toml with which a person can name another program, if there is one.
    setting: str | None = None
    #: For an agent: what it must be given if it runs in a sandbox.
    needs: Needs | None = None
    #: The sandbox that it must run in. Only `sandbox.running.placed` can make such a command fit to spawn.
    confinement: Confinement | None = None
    #: The open files that it inherits.
    descriptors: tuple[int, ...] = ()
    #: It starts nothing that could hide from a kill, so it can get its marks once it runs, which is quicker.
    mark_later: bool = False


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
        """Extra fields for `provider.list`, such as `signIn`, the command that logs in."""

    def translator(self, opening: Opening) -> Translator: ...
