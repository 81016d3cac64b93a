"""Why a request is refused or a turn fails.

Refused
    NotFound, UnsavedWork
    StorageError        The disk, or what is stored on it, has failed. The request may be sound.

`Refused(reason, ...)` makes the subclass for its reason, as `OSError` does for its errno.
"""

import enum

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


def first_cause(exc: BaseException) -> BaseException:
    """The exception inside the groups that nurseries wrap around it."""
    return first_cause(exc.exceptions[0]) if isinstance(exc, BaseExceptionGroup) else exc


_CODES: dict[str, int] = {
    Reason.INVALID_PARAMS: jsonrpc.INVALID_PARAMS,
    Reason.INTERNAL: jsonrpc.INTERNAL_ERROR,
}


class Refused(Exception):
    """A request was not carried out. The daemon raises it, and the client raises it again."""

    def __new__(cls, reason: object = None, *_: object, **__: object) -> "Refused":
        return super().__new__(_BY_REASON.get(str(reason), cls) if cls is Refused else cls)

    def __init__(
        self,
        reason: str,
        message: str,
        stderr: str | None = None,
        code: int | None = None,
        *,
        parameter: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.stderr = stderr
        #: The parameter that would put the request right. Each client has its own name for that.
        self.parameter = parameter
        self.code = code or _CODES.get(reason, jsonrpc.SERVER_ERROR)

    @classmethod
    def because(cls, problem: Problem) -> "Refused":
        return cls(problem.reason, problem.message, problem.stderr)

    @classmethod
    def from_failure(cls, failure: jsonrpc.Failure) -> "Refused":
        data = failure.data if isinstance(failure.data, dict) else {}
        reason, parameter = data.get("reason", Reason.INTERNAL), data.get("parameter")
        return cls(reason, failure.message, data.get("stderr"), failure.code, parameter=parameter)

    def to_failure(self, id: jsonrpc.Id) -> jsonrpc.Failure:
        data = {"reason": self.reason, "stderr": self.stderr, "parameter": self.parameter}
        return jsonrpc.Failure(id, self.code, str(self), {name: one for name, one in data.items() if one})


class NotFound(Refused):
    pass


class UnsavedWork(Refused):
    pass


class StorageError(Refused):
    pass


_BY_REASON: dict[str, type[Refused]] = {
    Reason.NOT_FOUND: NotFound,
    Reason.UNSAVED_WORK: UnsavedWork,
    Reason.STORAGE_FAILED: StorageError,
}
