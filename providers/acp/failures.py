"""Classifies an agent's error replies. Agents share few error codes, so the text is matched too."""

import re

from attrs import frozen

from ...protocol import acp
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure
from ...protocol.text import JsonObject, clip, dumps
from ..translation.common import field, needs_sign_in, says_gone
from ..translation.limits import ClaudeLimits, CodexLimits, outage, reset_time, usage_limit

_SIGN_IN = re.compile(
    r"authentication[ _](required|error)|(invalid|missing) api key|credential was rejected"
    r"|^Internal error: 401\b|^Internal error: (incorrect|no) api key",
    re.IGNORECASE,
)
# These count only at start-up. During a turn they could be about a tool, such as `git push`.
_SIGN_IN_AT_START = re.compile(
    r"authentication failed|unauthenticated|unauthorized|not (logged|signed) in", re.IGNORECASE
)
_OPEN_ELSEWHERE = re.compile(
    r"already (open|in use)|active[ _]writer|(open|in use|locked) (in|by) another", re.IGNORECASE
)
_ERROR_BODY = re.compile(r'\[?\s*\{.*"error"\s*:', re.DOTALL)
#: The error codes with which Gemini CLI and Mistral Vibe report a rate limit.
_RATE_LIMITED = (429, -31001)


def describe(failure: Failure) -> str:
    if not failure.data:
        return clip(failure.message, 2000)
    details = field(failure.data, "details", str) or dumps(failure.data)
    return f"{clip(failure.message, 2000)}: {clip(details, 500)}"


def explained(failure: Failure) -> Problem | None:
    reason = field(failure.data, acp.REASON, str)
    if not reason or reason not in list(Reason):
        return None
    return Problem(reason, clip(failure.message, 2000), resets_at=reset_time(failure.data))


def limit_reached(failure: Failure, claude: ClaudeLimits) -> Problem | None:
    cause = field(failure.data, "message", str) or failure.message.removeprefix("Internal error: ")
    if failure.code in _RATE_LIMITED:
        return usage_limit(cause)
    # Gemini CLI's code is the HTTP status. It also gives 500 for faults of its own, which have no JSON body.
    if 500 < failure.code < 600 or (failure.code == 500 and _ERROR_BODY.match(cause)):
        return outage(cause)
    kind = field(failure.data, "errorKind", str)
    return claude.problem(kind, cause) or CodexLimits().problem(failure.data, cause)


def open_elsewhere(failure: Failure) -> bool:
    return bool(_OPEN_ELSEWHERE.search(describe(failure)))


def conversation_gone(failure: Failure) -> bool:
    return failure.code == acp.RESOURCE_NOT_FOUND or says_gone(describe(failure))


@frozen
class SignIn:
    """The ways to sign in to one agent."""

    command: str = ""
    methods: tuple[JsonObject, ...] = ()

    def needed(self, failure: Failure, *, in_turn: bool = False) -> Problem | None:
        patterns = [_SIGN_IN] if in_turn else [_SIGN_IN, _SIGN_IN_AT_START]
        if failure.code in (acp.AUTH_REQUIRED, 401) or any(p.search(describe(failure)) for p in patterns):
            return self.problem(failure)
        return None

    def problem(self, failure: Failure) -> Problem:
        # A "terminal" method is a program for a person to run, so `authenticate` cannot use it.
        methods = [
            f"`{method.get('id')}`" + (f" ({method['name']})" if method.get("name") else "")
            for method in self.methods
            if method.get("type") != "terminal"
        ]
        offered = f"As `auth_method` it offers: {clip(', '.join(methods), 500)}." if methods else ""
        return needs_sign_in(failure.message, self.command, offered)
