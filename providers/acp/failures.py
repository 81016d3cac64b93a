"""Tells apart the error replies that need different handling. Agents share few codes, so text counts."""

import re

from ...protocol import acp
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure
from ...protocol.text import JsonObject, clip, dumps
from .updates import field

_SIGN_IN = re.compile(
    r"authentication[ _](required|error)|(invalid|missing) api key|credential was rejected"
    r"|^Internal error: 401\b",
    re.IGNORECASE,
)
# In a turn, these could as well be about a tool, such as `git push`.
_SIGN_IN_AT_START = re.compile(
    r"authentication failed|unauthenticated|unauthorized|not (logged|signed) in", re.IGNORECASE
)
_OPEN_ELSEWHERE = re.compile(
    r"already (open|in use)|active[ _]writer|(open|in use|locked) (in|by) another", re.IGNORECASE
)


def describe(failure: Failure) -> str:
    if not failure.data:
        return clip(failure.message, 2000)
    details = field(failure.data, "details", str) or dumps(failure.data)
    return f"{clip(failure.message, 2000)}: {clip(details, 500)}"


def explained(failure: Failure) -> Problem | None:
    reason = field(failure.data, acp.REASON, str)
    return Problem(reason, clip(failure.message, 2000)) if reason in list(Reason) and reason else None


def open_elsewhere(failure: Failure) -> Problem | None:
    if not _OPEN_ELSEWHERE.search(text := describe(failure)):
        return None
    message = f"The conversation is open in another process ({text}). Close it there, then prompt again."
    return Problem(Reason.START_FAILED, message)


def sign_in_needed(failure: Failure, auth_methods: list[str], *, in_turn: bool = False) -> Problem | None:
    patterns = [_SIGN_IN] if in_turn else [_SIGN_IN, _SIGN_IN_AT_START]
    if failure.code not in (acp.AUTH_REQUIRED, 401) and not any(
        p.search(describe(failure)) for p in patterns
    ):
        return None
    return sign_in_problem(failure, auth_methods)


def describe_auth_method(method: JsonObject) -> str:
    return f"`{method.get('id')}`" + (f" ({method['name']})" if method.get("name") else "")


def sign_in_problem(failure: Failure, auth_methods: list[str]) -> Problem:
    offered = f" As `auth_method` it offers: {clip(', '.join(auth_methods), 500)}." if auth_methods else ""
    message = (
        f"The agent needs you to sign in ({clip(failure.message, 500)}).{offered} Sign in with its own "
        "command, or give it a key with `env` or `pass_env` in config.toml, then try again."
    )
    return Problem(Reason.AUTH_REQUIRED, message)
