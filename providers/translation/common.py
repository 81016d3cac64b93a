"""Lenient reading of an agent's messages, and the errors and notices that all translators share."""

import re
from typing import Any, TypeVar

from ...protocol import jsonrpc
from ...protocol.errors import Problem, Reason
from ...protocol.events import Notice
from ...protocol.text import JsonObject, PastLimit, clip
from ...protocol.version import VERSION
from ..interface import Lost, Noise, Output, Respond, Write

T = TypeVar("T")

CLIENT = {"name": "turnkeeper", "title": "Turnkeeper", "version": VERSION}
#: The counts in Anthropic's `usage` that add up to a request's input.
CLAUDE_INPUT = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

_GONE = re.compile(
    r"no (rollout|conversation|previous sessions) found|no such (session|conversation|thread)"
    r"|unknown (session|conversation|thread)|invalid (session|thread) id|requires a valid session id"
    # The id may come in the middle. Another word, as in "session server not found", must not match.
    r"|(session|conversation|thread):?( \S*[\d'\"`]\S*)? (was )?(not found|does not exist|has expired)",
    re.IGNORECASE,
)


def field(fields: Any, name: str, cls: type[T]) -> T | None:
    """Return a JSON object's field, or None if it is absent or of the wrong type."""
    value = fields.get(name) if isinstance(fields, dict) else None
    return value if type(value) is cls else None


def total(fields: Any, *names: str) -> int:
    return sum(field(fields, name, int) or 0 for name in names)


def amount(fields: Any, name: str) -> float:
    """Return a number that is not negative, or 0."""
    return max(field(fields, name, float) or field(fields, name, int) or 0, 0)


def write(message: jsonrpc.Message) -> Write:
    return Write(jsonrpc.encode(message))


def elicitation_reply(order: Respond) -> JsonObject:
    return {"action": order.action, **({} if order.content is None else {"content": order.content})}


def unreadable(line: str, cause: BaseException | None = None) -> list[Output]:
    """Report a line that could not be read as a message."""
    if isinstance(cause, PastLimit) and line.startswith("{"):
        # The line may be a request or a reply, and skipping either would leave the turn waiting.
        return [Lost(Problem(Reason.LIMIT, f"The agent's {cause}, so it was stopped."))]
    return [Noise(line)] if line.strip() else []


def needs_sign_in(cause: str, command: str, more: str = "") -> Problem:
    how = f"Run `{command}`" if command else "Sign in with its own command"
    message = (
        f"The agent needs you to sign in ({clip(cause, 500).rstrip('.')}). {how}, or give it a key with "
        f"`env` or `pass_env` in config.toml, then try again. {more}"
    )
    return Problem(Reason.AUTH_REQUIRED, message.rstrip())


def says_gone(error: str) -> bool:
    """Whether an error from resuming says that the agent has no such conversation."""
    return bool(_GONE.search(error))


def retrying(cause: str, attempt: int | None = None, attempts: int | None = None) -> Notice:
    count = f" ({attempt} of {attempts})" if attempt and attempts else ""
    return Notice("warning", f"The agent is retrying a model request{count}", clip(cause, 2000), "retry")


def own_turn_failed(cause: str) -> Notice:
    return Notice("warning", "A turn that the agent began by itself has failed", cause, "own_turn_failed")


def mcp_server_failed(name: str, cause: str | None) -> Notice:
    title = f"The MCP server `{clip(name)}` did not start"
    return Notice("warning", title, cause and clip(cause, 2000), "mcp_failed")
