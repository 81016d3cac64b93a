"""Classifies a failed request by its remedy, and describes it in one sentence."""

import email.utils
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import Literal, TypeAlias

from ...protocol.errors import Reason
from ...protocol.text import clip, loads
from .settings import Settings

#: A "passing" fault may clear by itself. "too_big" and "rejected" may clear if the history changes.
Kind: TypeAlias = Literal["passing", "too_big", "rejected", "key", "final"]

_TOO_BIG = re.compile(
    r"context[ _](length|window|size|limit)|too many (input )?tokens|request_too_large"
    r"|(prompt|input) (is )?too (long|large)|max(imum)? (allowed )?(model|prompt|input) length"
    r"|input tokens exceed|string_above_max_length"  # OpenAI
    r"|input token count|payload size exceeds"  # Gemini
    r"|max_model_len|max_tokens must be at least 1, got"  # vLLM, which subtracts the prompt from the window
    r"|exceeded model token limit",  # Kimi
    re.IGNORECASE,
)
#: Matches a 429 for a single request that exceeds a minute's allowance. Waiting will not help.
_OVER_RATE_FOR_GOOD = re.compile(r"request too large", re.IGNORECASE)
#: OpenAI's and Anthropic's codes for a spending cap or an empty account. Anthropic's HTTP 400 has only words.
_NO_CREDIT = re.compile(
    r"insufficient_quota|spend_limit_(reached|exceeded)|credit_balance_exhausted|linked_\w*billing"
    r"|credit balance is too low|reached your specified (workspace )?API usage limits"
)
_ABOUT_CONTENT = re.compile(r"image input|not support|that support|multimodal", re.IGNORECASE)
_STREAM_STATUS = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "rate_limit_error": 429,
}


class Fault(Exception):
    def __init__(
        self, kind: Kind, message: str, retry_after: float | None = None, limit: Reason | None = None
    ) -> None:
        """A passing fault that outlasts the retries is a `usage_limit`: a job may wait for its end."""
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        self.limit = Reason.USAGE_LIMIT if kind == "passing" else limit


def _message(error: object) -> str:
    """Find an error's message. Servers nest it under `error`, `message` or `detail`, to any depth."""
    while isinstance(error, dict | list) and error:
        if isinstance(error, list):
            error = error[0]
        else:
            error = next(
                (error[name] for name in ("error", "message", "detail", "type") if error.get(name)), ""
            )
    return clip(" ".join(str(error or "").split()).rstrip("."), 400)


def _is_too_big(status: int, body: str) -> bool:
    # A rate limit may speak of too many tokens too.
    return status == 413 or bool((_OVER_RATE_FOR_GOOD if status == 429 else _TOO_BIG).search(body))


def fields_named(body: str, names: Iterable[str]) -> set[str]:
    """Those of `names` that an error's body has as whole words."""
    return {name for name in names if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", body)}


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if (value := headers.get(name)) is None:
            continue
        try:
            seconds = float(value) * unit
        except ValueError:
            if (date := email.utils.parsedate_tz(value)) is None:
                continue
            seconds = email.utils.mktime_tz(date) - time.time()
        if math.isfinite(seconds):
            return max(0, seconds)
    return None


def of_response(
    status: int,
    body: str,
    headers: Mapping[str, str],
    settings: Settings,
    model: str,
    has_key: bool,
    key_works: bool,
) -> Fault:
    try:
        said = _message(loads(body))
    except ValueError:
        said = "" if body.lstrip().startswith("<") else _message(body)
    where, what = settings.base_url, f"HTTP {status}: {said}" if said else f"HTTP {status}"
    rejected = Fault("rejected", f"{where} rejected the request for `{model}` ({what}).")
    # Once the key has worked, a 403 is about the content, as from a moderation filter.
    if status == 403 and key_works:
        return rejected
    if status in (401, 403):
        if not (name := settings.api_key_env):
            advice = "name its variable with `api_key_env` in config.toml"
            return Fault("key", f"{where} needs a key ({what}); {advice}.")
        cause = f"rejected the key in {name}" if has_key else "needs a key"
        # A session keeps the environment that it was created in.
        return Fault("key", f"{where} {cause} ({what}); set {name}, and use `turnkeeper send --refresh-env`.")
    if status == 402 or (status >= 400 and _NO_CREDIT.search(body)):
        return Fault("final", f"{where} has no credit left for this key ({what}).", limit=Reason.NO_CREDIT)
    if _is_too_big(status, body):
        return Fault("too_big", f"The request is too large for `{model}` ({what}).")
    if settings.api == "openai" and status in (400, 404) and "v1/responses" in said:
        advice = 'set `api = "responses"` for this provider in config.toml'
        return Fault("final", f"`{model}` needs the Responses API ({what}); {advice}.")
    # OpenRouter says that it takes no images with a 404, and Ollama and llama.cpp with a 500.
    if status >= 400 and status != 429 and _ABOUT_CONTENT.search(said):
        return rejected
    if status == 404 and ("model" in said.lower() or model in said.split()):
        return Fault("final", f"{where} has no model `{model}` ({what}); name one that it serves.")
    if status in (404, 405) or status < 400:
        return wrong_address(settings, what)
    should_retry = headers.get("x-should-retry")
    if status in (408, 409, 429) or status >= 500 or should_retry == "true":
        kind: Kind = "final" if should_retry == "false" else "passing"
        message = f"{where} could not take the request ({what})."
        return Fault(kind, message, retry_after(headers), Reason.USAGE_LIMIT)
    return rejected


def of_stream(error: object, settings: Settings) -> Fault:
    """Classify an error that arrived in the stream, after HTTP 200."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code")
    status = code if isinstance(code, int) else _STREAM_STATUS.get(str(fields.get("type")), 500)
    message = f"{settings.base_url} broke off its reply ({_message(error) or 'no reason given'})."
    if status == 402 or _NO_CREDIT.search(str(error)):
        return Fault("final", message, limit=Reason.NO_CREDIT)
    if _is_too_big(status, str(error)):
        return Fault("too_big", message)
    return Fault("passing" if status == 429 or status >= 500 else "rejected", message)


def wrong_address(settings: Settings, evidence: str) -> Fault:
    message = f"{settings.base_url} does not answer as the {settings.api} API ({evidence})"
    return Fault("final", f"{message}; check `base_url` and `api` in config.toml.")
