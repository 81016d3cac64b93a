"""Reads a model provider from `config.toml`, and knows the two presets."""

import logging
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from ...protocol.convert import to_json
from ...protocol.text import dumps
from ..acp.provider import AcpProvider
from ..config.command import python_module_in_session, read_environment
from ..config.environment import Environment
from ..config.table import BadSetting, Table
from ..confinement import Needs
from ..interface import Command, Provider
from .settings import VARIABLE, ApiName, Settings

#: Each maker's official endpoint. The maker's name is also that of its preset, and of the preset's API.
PRESETS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
_MAKERS: dict[ApiName, str] = {"anthropic": "anthropic", "openai": "openai", "responses": "openai"}


def key_variable(maker: str) -> str:
    return f"{maker.upper()}_API_KEY"


def _read_url(maker: str, url: str, wrong: Callable[[str], BadSetting]) -> str:
    try:
        parts = urlsplit(url := url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
            raise ValueError
    except ValueError:
        raise wrong(f'must be an address like "{PRESETS[maker]}"') from None
    if parts.username is not None or parts.query:
        raise wrong("cannot hold a login or a query; give the key through `api_key_env`")
    # People paste a full request URL, or add or omit `/v1` as they would for another API.
    url = url.rstrip("/").removesuffix("/chat/completions").removesuffix("/responses")
    url = url.removesuffix("/v1/messages")
    if maker == "anthropic":
        return url.removesuffix("/v1")
    return url if urlsplit(url).path else f"{url}/v1"


def from_table(table: Table, preset: str = "", *, unasked: bool = False) -> Provider:
    named = table.text("api", preset).strip().lower()
    if (api := next((api for api in _MAKERS if api == named), None)) is None:
        raise table.wrong("api", 'must be "anthropic", "openai" or "responses"')
    maker = _MAKERS[api]
    given_url = table.text("base_url", "")
    # The official API's key is sent to another server only if the config names that key.
    key_name = table.text("api_key_env", "" if given_url else key_variable(maker))
    if key_name and not (key_name.isascii() and key_name.isidentifier()):
        raise table.wrong("api_key_env", "must be the name of an environment variable, not the key itself")
    name = f"{maker.upper()}_BASE_URL"
    env = read_environment(table, key_name, *([] if given_url else [name]))
    if given_url:
        url = _read_url(maker, given_url, partial(table.wrong, "base_url"))
    else:
        url = _read_url(maker, env.get(name) or PRESETS[maker], lambda fault: BadSetting(f"{name} {fault}."))
    defaults = Settings("openai", "")
    settings = Settings(
        api=api,
        base_url=url,
        model=table.text("model", "").strip(),
        api_key_env=key_name,
        context_window=table.count("context_window", defaults.context_window, 1024),
        max_tokens=table.count("max_tokens", 0, 0),
        thinking=table.flag("thinking"),
        thinking_budget=table.count("thinking_budget", 0, 0),
        reasoning_effort=table.text("reasoning_effort", "").lower(),
        max_steps=table.count("max_steps", defaults.max_steps, 1),
        max_retries=table.count("max_retries", defaults.max_retries, 0),
        stall_timeout=table.seconds("stall_timeout", defaults.stall_timeout, allow_zero=False),
        tool_timeout=table.seconds("tool_timeout", defaults.tool_timeout, allow_zero=False),
    )
    for key in () if api == "anthropic" else ("thinking", "thinking_budget"):
        if getattr(settings, key):
            raise table.wrong(key, f'does not apply to api = "{api}"')

    argv = python_module_in_session(f"{__package__}.agent")
    what = f"Built-in agent on {settings.base_url}"
    description = (
        f"{what}, with {settings.model}" if settings.model else f"{what}. Name a model with --model."
    )
    login = bool(env.get(key_name)) if key_name else None
    facts = {"preset": unasked, "tested": True, "login": login, "budgets": ["tokens"]}
    command = Command(argv, env | {VARIABLE: dumps(to_json(settings))}, needs=Needs(endpoints=[url]))
    return AcpProvider(command, description, kind="model", facts=facts)


def presets(environment: Environment) -> dict[str, Provider]:
    """The presets whose key is in the environment."""
    found = {}
    for api in PRESETS:
        name = key_variable(api)
        if not (environment.login([name]) | environment.chosen()).get(name):
            continue
        try:
            found[api] = from_table(Table({}, f"providers.{api}.", environment), api, unasked=True)
        except BadSetting as exc:
            # The variable may have been set for some other program, so it must not stop the daemon.
            logging.getLogger(__name__).warning("The `%s` provider is left out: %s", api, exc)
    return found
