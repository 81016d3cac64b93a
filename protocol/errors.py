"""Why a request is refused or a turn fails.

Refused                 Any reason, such as one that an agent gave
    Invalid, OverLimit, KeyConflict
                        The request is at fault.
    NotFound, Busy, UnsavedWork
                        The request does not fit things as they are now.
    StartFailed, GitFailed, StorageError, Bug
                        The request may be sound. An agent, git, the disk or Turnkeeper has failed.
"""

import enum
from typing import Any

from attrs import frozen

from . import jsonrpc


class Reason(enum.StrEnum):
    INVALID_PARAMS = "invalid_params"
    NOT_FOUND = "not_found"
    BUSY = "busy"
    ALREADY_RESOLVED = "already_resolved"
    KEY_CONFLICT = "key_conflict"
    AUTH_REQUIRED = "auth_required"
    START_FAILED = "start_failed"
    PROCESS_STUCK = "process_stuck"
    UNSAVED_WORK = "unsaved_work"
    LIMIT = "limit"
    USAGE_LIMIT = "usage_limit"
    NO_CREDIT = "no_credit"
    STORAGE_FAILED = "storage_failed"
    GIT_FAILED = "git_failed"
    AGENT_ERROR = "agent_error"
    AGENT_EXITED = "agent_exited"
    INTERNAL = "internal"


@frozen
class Problem:
    """What went wrong. `reason` is a plain string, since a newer daemon may know more reasons."""

    reason: str
    message: str
    stderr: str | None = None
    #: With `usage_limit`: when the limit resets, in Unix seconds, if the agent has said.
    resets_at: float | None = None


class BadParameters(ValueError):
    """A request's class cannot take these values. The text ends a sentence that begins "The request"."""


def first_cause(exc: BaseException) -> BaseException:
    """The exception inside the groups that nurseries wrap around it."""
    return first_cause(exc.exceptions[0]) if isinstance(exc, BaseExceptionGroup) else exc


_CODES: dict[str, int] = {
    Reason.INVALID_PARAMS: jsonrpc.INVALID_PARAMS,
    Reason.INTERNAL: jsonrpc.INTERNAL_ERROR,
}


class Refused(Exception):
    """A request was not carried out. The daemon raises it, and the client raises it again."""

    reason: str

    def __init__(
        self,
        message: str,
        *,
        stderr: str | None = None,
        code: int | None = None,
        parameter: str | None = None,
    ) -> None:
        super().__init__(message)
        self.stderr = stderr
        #: The parameter that would put the request right. Each client has its own name for that.
        self.parameter = parameter
        self._code = code

    @property
    def code(self) -> int:
        return self._code or _CODES.get(self.reason, jsonrpc.SERVER_ERROR)

    @property
    def problem(self) -> Problem:
        return Problem(self.reason, str(self), self.stderr)

    @staticmethod
    def of(reason: str, message: str, **details: Any) -> "Refused":
        """Makes the subclass for the reason, as `OSError` does for its errno."""
        refusal = next((cls for cls in Refused.__subclasses__() if cls.reason == reason), Refused)(
            message, **details
        )
        refusal.reason = reason
        return refusal

    @staticmethod
    def because(problem: Problem) -> "Refused":
        return Refused.of(problem.reason, problem.message, stderr=problem.stderr)

    @staticmethod
    def from_failure(failure: jsonrpc.Failure) -> "Refused":
        data = failure.data if isinstance(failure.data, dict) else {}
        details = {name: data.get(name) for name in ("stderr", "parameter")}
        return Refused.of(data.get("reason", Reason.INTERNAL), failure.message, code=failure.code, **details)

    def to_failure(self, id: jsonrpc.Id) -> jsonrpc.Failure:
        data = {"reason": self.reason, "stderr": self.stderr, "parameter": self.parameter}
        return jsonrpc.Failure(id, self.code, str(self), {name: one for name, one in data.items() if one})


class Invalid(Refused):
    reason = Reason.INVALID_PARAMS


class OverLimit(Refused):
    reason = Reason.LIMIT


class KeyConflict(Refused):
    reason = Reason.KEY_CONFLICT


class NotFound(Refused):
    reason = Reason.NOT_FOUND


class Busy(Refused):
    reason = Reason.BUSY


class UnsavedWork(Refused):
    reason = Reason.UNSAVED_WORK


class StartFailed(Refused):
    reason = Reason.START_FAILED


class GitFailed(Refused):
    reason = Reason.GIT_FAILED


class StorageError(Refused):
    reason = Reason.STORAGE_FAILED


class Bug(Refused):
    reason = Reason.INTERNAL


def as_refusal(exc: BaseException) -> Refused:
    """What a client is told of any exception. Of a bug, which the caller logs, only the type is revealed."""
    cause = first_cause(exc)
    return (
        cause
        if isinstance(cause, Refused)
        else Bug(f"Turnkeeper hit a bug ({type(cause).__name__}); the daemon's log has more.")
    )
