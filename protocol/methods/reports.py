"""The methods for the morning after many jobs, and for the options that jobs have in common."""

from typing import TypedDict

from attrs import frozen

from ..convert import Json
from ..events import DiffSize
from ..text import JsonObject
from .base import Method, check_filters


class ReportedJob(TypedDict):
    sessionId: str
    jobId: str
    title: str | None
    provider: str
    #: `needs_you`, `ready` (done, and not landed), `working`, `landed` or `over`, in the report's order.
    group: str
    #: As in `job.ended`. All three are null while the job is open.
    outcome: str | None
    reason: str | None
    ended: float | None
    #: Why it ended or, while it is open, what it is doing.
    message: str
    started: float
    #: Where its work has landed, whether by the job or by hand. No commit if the branch had it already.
    branch: str | None
    commit: str | None
    #: As in `landing.ended`.
    leftOut: str | None
    #: As in `job.ended`.
    unguarded: bool
    #: The worktree's work as the job left it.
    diff: Json[DiffSize] | None
    #: The end of the agent's last message.
    lastWords: str
    #: The titles of the first 20 tool calls that were denied, and how many there were.
    denials: list[str]
    denialCount: int
    refusedHosts: list[str]
    #: The job's own, with its children's. Null if its agents do not report them.
    tokens: int | None
    cost: JsonObject | None
    #: The providers that worked in the session, and whose share `cost` lacks.
    costLacks: list[str]
    #: The arguments of the command to run next, if there is one.
    next: list[str] | None


class Totals(TypedDict):
    #: How many jobs each `group` has, if it has any.
    groups: JsonObject
    tokens: int | None
    #: One for each currency.
    costs: list[JsonObject]
    #: How many jobs have run, and lack some or all of their cost.
    uncosted: int


class Report(TypedDict):
    jobs: list[ReportedJob]
    totals: Totals
    #: How many more there are, which did not fit in the reply. The totals count them.
    more: int


@frozen
class JobReport(Method[Report]):
    """The jobs that are open or have ended lately, those that need a person first. It has no child's."""

    method = "job.report"
    #: In Unix seconds. By default, 24 hours ago, plus older jobs that need a person or have unlanded work.
    since: float | None = None

    def __attrs_post_init__(self) -> None:
        check_filters(None, since=self.since)


class Defaults(TypedDict):
    #: By the name of an option of `run`, with underscores: its value as the config has it.
    options: JsonObject
    #: By the same names: the number of the `[[defaults]]` table that set it, counted from 1.
    tables: JsonObject
    profiles: list[str]


@frozen
class DefaultsGet(Method[Defaults]):
    """The options that the config's `[[defaults]]` give a new session. The config is read afresh."""

    method = "defaults.get"
    cwd: str
    profile: str | None = None
