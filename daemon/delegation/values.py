"""Who delegates, what they ask for, and what they get back."""

from attrs import field, frozen

from ...protocol.methods import Approve
from ...protocol.text import JsonObject


@frozen
class Outsider:
    """An agent that runs elsewhere, and the settings that its children start with."""

    name: str
    cwd: str
    provider: str | None = None
    approve: Approve = "ask"
    env: JsonObject | None = field(default=None, repr=False)


@frozen
class Caller:
    #: A session's id, or an outsider's name with a prefix that no id has.
    id: str
    outsider: Outsider | None = None

    @classmethod
    def outside(cls, outsider: Outsider) -> "Caller":
        return cls(f"mcp:{outsider.name}", outsider)

    @property
    def session_id(self) -> str | None:
        return None if self.outsider else self.id


@frozen
class Spawn:
    prompt: str
    provider: str | None = None
    title: str | None = None
    #: The new worktree's name. True chooses a name.
    worktree: str | bool = False
    until: str | None = None


@frozen
class Result:
    session_id: str
    #: `completed`, `done` (its check passed), `exhausted`, `failed`, `interrupted` or `cancelled`.
    outcome: str
    #: The child's own words.
    text: str = ""
    #: Why it did not succeed, in Turnkeeper's words.
    error: str | None = None
    #: The child's job, if it began one.
    job_id: str | None = None
