"""What every translator needs in order to read an agent leniently."""

from typing import Any, TypeVar

from ..protocol import jsonrpc
from ..protocol.errors import Problem, Reason
from ..protocol.text import PastLimit, clip
from .interface import Lost, Noise, Output, Write

T = TypeVar("T")


def field(fields: Any, name: str, cls: type[T]) -> T | None:
    """A field of the wrong type counts as absent."""
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) is cls else None


def total(fields: Any, *names: str) -> int:
    return sum(field(fields, name, int) or 0 for name in names)


def write(message: jsonrpc.Message) -> Write:
    return Write(jsonrpc.encode(message))


def unreadable(line: str, cause: BaseException | None = None) -> list[Output]:
    """What to report of a line that is no message."""
    if isinstance(cause, PastLimit) and line.startswith("{"):
        # It may be a request or a reply, and skipping either would leave the turn waiting.
        return [Lost(Problem(Reason.LIMIT, f"The agent's {cause}, so it was stopped."))]
    return [Noise(line)] if line.strip() else []


def needs_sign_in(cause: str, command: str, more: str = "") -> Problem:
    how = f"Run `{command}`" if command else "Sign in with its own command"
    message = (
        f"The agent needs you to sign in ({clip(cause, 500).rstrip('.')}). {how}, or give it a key with "
        f"`env` or `pass_env` in config.toml, then try again. {more}"
    )
    return Problem(Reason.AUTH_REQUIRED, message.rstrip())
