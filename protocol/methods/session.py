"""A session as clients see it. Many methods return one."""

from typing import Literal, TypeAlias

from attrs import Factory, frozen

from ..errors import Problem
from ..events import DetachedProcess, Usage
from ..jobs import Job
from ..outcomes import Ending
from ..spending import TotalUsage
from ..text import JsonObject
from .sandbox import Sandbox

SessionState: TypeAlias = Literal[
    "starting", "idle", "running", "waiting", "cancelling", "suspended", "stuck", "archived"
]
#: What a session approves without asking. See docs/approvals.md.
Approve: TypeAlias = Literal["ask", "reads", "edits", "all", "none"]


@frozen
class Process:
    generation: int
    pid: int | None
    #: `starting`, `ready`, `stopping` or `stuck`.
    state: str
    #: Resident bytes and CPU seconds of the agent with its descendants.
    memory: int | None = None
    cpu: float | None = None
    #: The first 50 of those that it has started since it was ready, if there are any.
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
    #: The session that the worktree was made for. The folder's name ends with its id.
    creator_id: str = Factory(lambda self: self.path.rpartition("-")[2], takes_self=True)

    @property
    def origin(self) -> str:
        """The user's own folder that the worktree stands in for."""
        return self.checkout or self.repository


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
    #: If it went wrong and a person has since landed the work: `landed`, or `taken_back`.
    last_outcome: str | None = None
    #: Why that turn or job went wrong. Absent if it succeeded, or if a person stopped it.
    last_error: Problem | None = None
    #: The same ending, in words.
    last_ending: Ending | None = None
    #: When a turn or a job last began or ended, or else when the session was created.
    last_active: float | None = None
    #: Whether the agent takes text in the middle of a turn. False until it has first started.
    steerable: bool = False
    #: Present if the session runs in a sandbox.
    sandbox: Sandbox | None = None
    #: Whether the agent has the tools to start other agents.
    delegate: bool | None = None
    #: The session whose agent started this one. That session may have been deleted since.
    parent_id: str | None = None
    #: The ids of the descendants that wait for a person, if there are any.
    waiting_children: list[str] | None = None
    #: Whether work goes on without another prompt: a turn, a queue that is not held, or an open job.
    working: bool = False
    #: With `delegate`: what the session and its descendants have spent, deleted descendants included.
    total_usage: TotalUsage | None = None
    #: After a hand-over: for `tokens` and for `cost`, the providers whose share `usage` lacks.
    usage_lacks: JsonObject | None = None
    #: The first words of the first prompt, to name a session that has no title.
    opening: str | None = None
