"""A job is a prompt, and what to do until it is done. These are its settings and its description."""

import re

from attrs import fields, frozen

from .errors import BadParameters
from .text import JsonObject, clip

#: The longest check, in characters. The shell gets it as one argument, which Linux limits to 128 KiB.
CHECK_CHARACTERS = 16 * 1024
_MOST_STEPS, _LONGEST_LIST = 32, 100
_PATTERN = re.compile(r"[^\0/\s][^\0]{0,499}")
#: The reasons for which Turnkeeper itself ends a job's turn, as the turn's `error` gives them.
RESERVE, REPEATING = "reserve", "repeating"
#: The longest wait for a limit whose reset time is unknown, in seconds.
LONGEST_LIMIT_RETRY = 30 * 60
_LARGEST_BUDGET = 1e15


@frozen(kw_only=True)
class JobSettings:
    #: A shell line, run in the session's directory after each completed turn. Status 0 ends the job.
    until: str | None = None
    max_turns: int = 10
    #: Seconds from when the job's first prompt is sent, checks and waits included.
    max_time: float | None = None
    #: Input and output tokens together.
    max_tokens: int | None = None
    #: In the currency of the session's `usage`.
    max_cost: float | None = None
    #: `fail`, `wait`, or the providers to hand over to, which `wait` may follow. A string may have commas.
    on_limit: str | list[str] = "fail"
    #: `fail` or `continue`.
    on_crash: str = "fail"
    #: Once the work is done, land the session's worktree, with `until` as the check.
    land: bool | None = None
    #: As in `session.land`.
    squash: bool | None = None
    into: str | None = None
    #: The ids of sessions. The job starts once their latest jobs are all `done`, and from their work.
    after: list[str] | None = None
    #: Patterns to add to [the check's files](jobs.md#the-verdict), and to take away.
    protect: list[str] | None = None
    unprotect: list[str] | None = None

    @property
    def limit_steps(self) -> list[str]:
        steps = self.on_limit.split(",") if isinstance(self.on_limit, str) else self.on_limit
        return [step.strip() for step in steps]

    @property
    def fallbacks(self) -> list[str]:
        """The providers to hand over to, in order."""
        return [step for step in self.limit_steps if step.lower() not in ("fail", "wait")]

    @property
    def waits(self) -> bool:
        return self.limit_steps[-1].lower() == "wait"

    def settings(self) -> JsonObject:
        """The settings alone, as keyword arguments for another subclass."""
        return {field.name: getattr(self, field.name) for field in fields(JobSettings)}

    def check_settings(self) -> None:
        budgets = {"Turns": self.max_turns, "Time": self.max_time, "Tokens": self.max_tokens}
        for name, budget in (budgets | {"Cost": self.max_cost}).items():
            if budget is not None and not 0 < budget <= _LARGEST_BUDGET:
                raise BadParameters(f"needs `max{name}` to be more than 0, and at most 10^15")
        if self.until is not None and (not self.until.strip() or "\0" in self.until):
            raise BadParameters("needs `until` to be a shell command, or left out")
        if len(self.until or "") > CHECK_CHARACTERS:
            raise BadParameters(
                f"needs `until` to be at most {CHECK_CHARACTERS} characters long; use a script"
            )
        for name, patterns in ("protect", self.protect or []), ("unprotect", self.unprotect or []):
            if patterns and self.until is None:
                raise BadParameters(f"has `{name}`, which is about a check's files, but no `until`")
            if len(patterns) > _LONGEST_LIST or not all(map(_PATTERN.fullmatch, patterns)):
                raise BadParameters(
                    f"needs `{name}` to be up to {_LONGEST_LIST} patterns, each of 1 to 500 characters and "
                    "relative to the session's directory"
                )
        if (self.squash or self.into is not None) and not self.land:
            raise BadParameters("has `squash` or `into`, which are about a landing, but no `land`")
        if len(self.after or ()) > _LONGEST_LIST:
            raise BadParameters(f"needs `after` to name at most {_LONGEST_LIST} sessions")
        if self.on_crash not in ("fail", "continue"):
            raise BadParameters(f"needs `onCrash` to be fail or continue, not `{clip(self.on_crash)}`")
        steps = self.limit_steps
        if (
            not 0 < len(steps) <= _MOST_STEPS
            or not all(steps)
            or self.fallbacks[: len(steps) - 1] != steps[:-1]
        ):
            raise BadParameters(
                f"needs `onLimit` to be up to {_MOST_STEPS} providers, with fail or wait only last"
            )


@frozen(kw_only=True)
class Job(JobSettings):
    job_id: str
    #: `pending` (for `after`, or for the turns ahead), `running`, `checking`, `landing`, `waiting` (for a
    #: usage limit), `stopping` or `ended`.
    state: str
    #: In Unix seconds, as are `began` and `resumesAt`.
    started: float
    #: The turns counted towards `maxTurns`, the current one included.
    turns: int
    #: The session's turns that are not counted. Add this to `turns` for the number that `undo` takes.
    other_turns: int = 0
    #: When `maxTime` began to count. Absent while the first turn waits for other turns, or for a process.
    began: float | None = None
    #: The job's latest turn.
    turn_id: str | None = None
    resumes_at: float | None = None
    #: The usage of the session and its descendants that is not the job's. The budgets count from it.
    tokens_before: int = 0
    cost_before: float = 0
    #: While the job is open: what it and its children have spent, if their agents report it.
    tokens: int | None = None
    cost: JsonObject | None = None
    #: As in `job.ended`, from when the job begins to stop.
    outcome: str | None = None
    reason: str | None = None
    message: str | None = None

    @property
    def is_open(self) -> bool:
        return self.state != "ended"


def turn_key(job_id: str, number: int) -> str:
    """The key of a job's own prompt. Its prompts are numbered from 1."""
    return f"{job_id}:{number}"
