"""What a job's decisions take in, and the actions that come out of them."""

import math
from collections.abc import Sequence
from typing import Literal, TypeAlias

from attrs import field, frozen

from ...protocol.errors import Problem
from ...protocol.events import Body, TurnEnded
from ...protocol.jobs import Job
from ...protocol.text import JsonObject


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
class Notes:
    """What a job remembers besides its public description. The fields are part of the journal's format."""

    #: The provider that the latest turn was queued for.
    provider: str
    at_start: Spent
    at_prompt: Spent
    #: The prompts so far. Unlike `Job.turns`, this counts the tries after a usage limit.
    prompts: int = 1
    limits: dict[str, Limit] = field(factory=dict)
    #: While the job waits: the provider to go on with.
    next_provider: str | None = None
    #: The titles of the notices that have been given, so that each is given once.
    announced: list[str] = field(factory=list)
    #: Whether the first turn is queued behind others, whose spending is not the job's.
    behind: bool = False
    #: How many restarts of the daemon have interrupted the present check or landing.
    restarts: int = 0
    #: Whether the latest turn's prompt is a child's result, and so none of the job's own prompts.
    hears_child: bool = False


@frozen
class Checked:
    status: int | None
    output: str
    timed_out: bool = False


@frozen
class Landed:
    succeeded: bool
    message: str


@frozen(kw_only=True)
class Facts:
    """The session as it is now. Times are in Unix seconds."""

    now: float
    provider: str
    spent: Spent = Spent()
    #: While `Notes.behind`: the totals when the job's turn started, if it has and no other has since.
    spent_before_turn: Spent | None = None
    #: The ending of the job's latest turn, and its time.
    ended: TurnEnded | None = None
    ended_at: float = 0
    #: Whether a turn is running, be it the job's or another's.
    busy: bool = False
    has_process: bool = False
    #: Whether the agent has yet to hear from a child, or to finish the turn in which it does.
    awaits_children: bool = False
    #: The next turn that gives the agent a child's result, once the job's latest turn has completed.
    result_turn: str | None = None
    #: Where the job's turn is, if it is in a queue that a failure has paused.
    held: Literal["first", "behind"] | None = None
    archived: bool = False
    stop_asked: bool = False
    #: Whether this daemon has yet to commit a `Record` for the job.
    restarted: bool = False
    #: The result of `RunCheck` or `Land`, or why `HandOver` failed, until a `Record` has been committed.
    result: Checked | Landed | Problem | None = None
    limit_retry: float = 60


@frozen
class Wait:
    """Do nothing until the session changes, or until this time."""

    until: float = math.inf
    #: First suspend the agent.
    suspend: bool = False


@frozen
class RunCheck:
    line: str
    #: When to decide again, if the check is still running.
    until: float = math.inf


@frozen
class Land:
    until: float = math.inf


@frozen
class CancelTurn:
    pass


@frozen
class HandOver:
    provider: str


@frozen
class Prompt:
    """The job's next prompt: `text`, then the content of an earlier prompt of the job."""

    text: str | None
    #: That prompt's number, from 1.
    quotes: int | None = None

    def blocks(self, quoted: list[JsonObject]) -> list[JsonObject]:
        if self.text is None:
            return quoted
        # Only text is quoted: a provider that takes over may accept nothing else.
        texts = [block["text"] for block in quoted if block["type"] == "text"]
        return [{"type": "text", "text": "\n\n".join([self.text, *texts])}]


@frozen
class Record:
    """Commit all of this at once, so that a crash leaves the job either before the step or after it."""

    job: Job
    notes: Notes
    events: Sequence[Body] = ()
    prompt: Prompt | None = None
    release_queue: bool = False


Action: TypeAlias = Wait | RunCheck | Land | CancelTurn | HandOver | Record
