"""Keeping keys out of text that is about to be stored or shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from urllib.parse import parse_qsl, unquote

from ..protocol.acp import objects
from ..protocol.text import JsonObject

_SECRET_WORD = re.compile(
    r"KEY|PAT|PASS|PWD|AUTHORIZATION|\w*(APIKEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE)"
)
#: These names have a secret's word in them, but their values say where a secret is, or how it is used.
_ABOUT_A_SECRET = re.compile(
    r"PWD|\w+_(FILE|PATH|DIR|HELPER|COMMAND|CMD|TYPE|LENGTH|LIMIT|TTL|TIMEOUT|SECONDS|MS|ENABLED|BINDINGS)"
    r"|\w*KEY_ID|\w*TOKEN_(URL|URI|ENDPOINT)\w*|PASSWORD_STORE_\w+|GEMINI_API_KEY_AUTH_MECHANISM"
    r"|GIT_CONFIG_KEY"  # Git fails if it has GIT_CONFIG_COUNT without these.
)
#: Shorter secrets are not redacted: a placeholder key such as "none" also occurs in ordinary text.
_SHORTEST = 8
PLACEHOLDER = "[redacted]"
_IN_URL = re.compile(r"://([^/\s:]*):([^/\s]+)@")
_IN_SETTINGS = re.compile(r"""(?:password|(?<=;)pwd)=["']?([^\s;&"']+)""", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{,11}")


@lru_cache(maxsize=1024)  # Each run of git asks about its whole environment.
def is_secret(name: str) -> bool:
    """Whether a variable, header or option of this name holds a secret, judging by its whole words."""
    words = re.findall(r"[A-Z]+", name.upper())
    return any(map(_SECRET_WORD.fullmatch, words)) and not _ABOUT_A_SECRET.fullmatch("_".join(words))


def _passwords_in(value: str) -> Iterator[str]:
    """Those of URLs and connection strings. One like `postgres` is struck only with the text around it."""
    found = [(f":{password}@", user, password) for user, password in _IN_URL.findall(value)]
    found += [(match[0], "", match[1]) for match in _IN_SETTINGS.finditer(value)]
    for in_place, user, password in found:
        if len(password) < _SHORTEST or password == user or _PLAIN_WORD.fullmatch(password):
            yield in_place
        else:
            yield from (password, unquote(password))


def secrets_in(env: Mapping[str, str], mcp_servers: list[JsonObject]) -> list[str]:
    pairs = [
        pair for server in mcp_servers for name in ("env", "headers") for pair in objects(server.get(name))
    ]
    named = [*env.items(), *((str(pair.get("name")), str(pair.get("value"))) for pair in pairs)]
    values = [value for _, value in named]
    for server in mcp_servers:
        values += map(str, (server.get("url", ""), *server.get("args", ())))
        words = [word for argument in server.get("args", ()) for word in str(argument).split("=", 1)]
        named += [(flag, value) for flag, value in pairwise(words) if flag.startswith("-")]
        named += parse_qsl(str(server.get("url", "")).partition("?")[2])
    keys = [value.strip().removeprefix("Bearer ") for name, value in named if is_secret(name)]
    return [*keys, *_passwords_in(" ".join(values))]


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._masks: dict[str, str] = {}
        for secret in sorted(secrets, key=len, reverse=True):
            if secret.startswith(":") and secret.endswith("@"):  # A password in its place in a URL.
                self._masks[secret] = f":{PLACEHOLDER}@"
            elif len(secret) >= _SHORTEST:
                self._masks[secret] = PLACEHOLDER

    def __call__(self, text: str) -> str:
        for secret, mask in self._masks.items():
            text = text.replace(secret, mask)
        return text
