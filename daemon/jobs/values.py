"""What `decide` takes in, and the actions that come out of it."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from attrs import field, frozen

from ...protocol.errors import Problem
from ...protocol.events import Body, TurnEnded
from ...protocol.jobs import Job


@frozen
class Spent:
    """The totals of a session and its descendants. A figure that no agent has reported is 0."""

    tokens: int = 0
    cost: float = 0


@frozen
class Limit:
    #: When to try the provider again. None if waiting will not help.
    until: float | None
    #: How many times in a row the provider has refused.
    tries: int


@frozen
class Work:
    """What a worktree holds after a turn."""

    #: The id of git's tree of the files, without what only set-up or a check made.
    tree: str
    #: Whether the worktree has no unlanded work, other than that of the jobs that this job follows.
    is_empty: bool
    #: Whether the turn's own checkpoints show no change.
    untouched: bool


@frozen
class JobMemory:
    """What a job remembers besides its public description. The fields are part of the journal's format."""

    #: The provider that the latest turn was queued for.
    provider: str = ""
    at_prompt: Spent = Spent()
    #: The prompts so far. Unlike `Job.turns`, this counts the tries after a usage limit.
    prompts: int = 1
    #: The number of the latest prompt with new instructions. A try after a usage limit has none.
    turn_prompt: int = 1
    limits: dict[str, Limit] = field(factory=dict)
    #: While the job waits: the provider to go on with.
    next_provider: str | None = None
    #: The titles of the notices that have been given, so that each is given once.
    announced: list[str] = field(factory=list)
    #: Whether the first prompt waits, behind other turns or at a limit. The job pays for nothing meanwhile.
    behind: bool = False
    #: How many restarts of the daemon have interrupted the present check or landing.
    restarts: int = 0
    #: Whether the latest turn's prompt is a child's result, and so none of the job's own prompts.
    hears_child: bool = False
    #: For a child: the currency of the budget that it has a share of.
    currency: str | None = None
    #: Whether the check's files were recorded as the job began. A worktree's always are.
    guarded: bool = False
    #: For a job that is tried again: the earlier job, from whose start its own work counts.
    first_try: str | None = None
    #: Whether its first prompt was to be sent only if the work before it completed.
    if_completed: bool = False
    #: The providers that heard its earlier turns.
    earlier_providers: list[str] = field(factory=list)
    #: Whether it has been given the work of the jobs that it follows.
    prepared: bool = False
    #: Whether the agent has been told that it changed the check's files.
    warned: bool = False
    #: The work after the latest turn, and how many turns in a row have left it as it was.
    work: Work | None = None
    idle_turns: int = 0
    #: The end of the agent's last message in the latest turn.
    last_words: str = ""
    #: The `Checked.turns` of the latest check that passed.
    checked_turns: str | None = None
    #: Set only in a backup. What the job did after the backup is unknown, so it must not go on.
    restored: bool = False


@frozen
class Checked:
    status: int | None
    output: str
    timed_out: bool = False
    #: The file that has the whole output.
    log: str | None = None
    #: The check's files that the job has changed, and the run that had them as they were.
    files: Sequence[str] = ()
    second: "Checked | None" = None
    #: Which turns had run in the worktree when the check began. If more run, it is run again.
    turns: str | None = None


@frozen
class Examined:
    #: The agent's last message.
    answer: str
    work: Work | None = None


@frozen
class Landed:
    succeeded: bool
    message: str
    #: What to tell the agent, if it can put the failure right. The worktree has been made ready for that.
    repair: str | None = None
    #: Whether another turn has run since the check, which therefore says nothing of the work.
    unchecked: bool = False


@frozen
class Dependency:
    """A session whose job this job starts after."""

    name: str
    is_ready: bool = False
    #: Why it never will be, as the end of a sentence about it.
    failure: str | None = None


@frozen
class Prepared:
    #: Why the job cannot start from the other sessions' work.
    failure: str | None = None


#: What a `Chore` has found, or why a `HandOver` failed.
Finding: TypeAlias = Prepared | Examined | Checked | Landed | Problem


@frozen
class Child:
    """A task that the session has given a child, and whose result may still wake the session."""

    key: str
    #: `starting`, `working`, `finished`, `claimed` by a `wait`, `queued` as a prompt, or `heard`.
    progress: Literal["starting", "working", "finished", "claimed", "queued", "heard"]
    #: Whether the session has been stopped since it gave the task, or has cancelled the task.
    stopped: bool = False


@frozen(kw_only=True)
class SessionStatus:
    """The session as it is now. Times are in Unix seconds."""

    now: float
    provider: str
    #: Whether a turn is running, be it the job's or another's.
    busy: bool = False
    has_process: bool = False
    archived: bool = False
    in_worktree: bool = False
    #: Whether a failure has paused the queue, and the turns that are in the queue.
    held: bool = False
    queue: Sequence[str] = ()

    children: Sequence[Child] = ()
    #: Whether the agent's `wait` tool is under way, or may be about to reconnect. It then gets the results.
    in_wait: bool = False
    #: How many times the session has been stopped.
    stops: int = 0

    #: The open job, if there is one. The other fields are about that job.
    job: Job | None = None
    memory: JobMemory = JobMemory()
    stop_asked: bool = False
    is_child: bool = False
    dependencies: Sequence[Dependency] = ()
    #: The seconds that count towards `max_time`.
    elapsed: float = 0
    spent: Spent = Spent()
    #: The currencies in which the family has spent, other than the budget's.
    other_currencies: Sequence[str] = ()
    #: While `JobMemory.behind`: the totals when the job's turn started, if it has and no other has since.
    spent_before_turn: Spent | None = None
    #: The ids of the session's turns, as `undo` numbers them.
    turns: Sequence[str] = ()
    #: The ending of the job's latest turn, and its time.
    ended: TurnEnded | None = None
    ended_at: float = 0
    #: Whether this daemon has yet to commit a `Record` for the job.
    restarted: bool = False
    #: Whether a `Chore` is under way.
    at_work: bool = False
    #: It is kept until a `Record` has been committed.
    result: Finding | None = None
    limit_retry: float = 60
    #: While the job's turn runs: a limit that any session has met, or the provider's reserve.
    known_limit: Problem | None = None
    #: While the job waits: whether another prompt's turn has completed since, and so the limit is over.
    limit_is_over: bool = False
    #: The seconds for which a job whose wait is over has to let older jobs go first.
    in_line: float = 0


@frozen
class Wait:
    """Do nothing until the session or one of its descendants changes, or for this many seconds."""

    seconds: float = math.inf
    #: First suspend the agent.
    suspend: bool = False
    #: First tell the landing that is under way to give up, if it still can.
    give_up: bool = False


@frozen
class Prepare:
    """Begin to bring in the work of the jobs that this job follows, and to record the check's files."""


@frozen
class Examine:
    """Begin to read the completed turn's last message, and to look at the work."""


@frozen
class RunCheck:
    """Begin the check. It runs in the background, until it has a result or the next `Record` kills it."""


@frozen
class Land:
    """Begin the landing, in the background."""

    #: Whether the agent can have another turn, should the landing fail.
    may_repair: bool = False


@frozen
class HandOver:
    provider: str


@frozen
class Forget:
    """The session has heard the results of these tasks."""

    keys: Sequence[str]


@frozen
class StopChildren:
    keys: Sequence[str]


@frozen
class Prompt:
    """The job's next prompt: `text`, then the content of earlier prompts of the job."""

    text: str | None
    #: Their numbers, from 1.
    quotes: Sequence[int] = ()


@frozen
class Record:
    """Commit all of this at once, so that a crash leaves the session either before the step or after it."""

    #: None only to give a child's result to a session that has no job.
    job: Job | None
    memory: JobMemory
    events: Sequence[Body] = ()
    #: The session's next turn: one of the job's prompts, or a child's result.
    prompt: Prompt | Child | None = None
    release_queue: bool = False
    #: Count this step as a Stop: the job's turn is cancelled, and the children are stopped.
    stop: bool = False
    #: Stop the job's running turn with this error. The job goes on.
    interrupt: Problem | None = None


#: The actions that go on in the background.
Chore: TypeAlias = Prepare | Examine | RunCheck | Land
Action: TypeAlias = Wait | Chore | HandOver | Forget | StopChildren | Record
