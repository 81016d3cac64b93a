"""What Turnkeeper knows about well-known agents. It runs none of them, and changes none of their files."""

import tomllib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from attrs import field, frozen

from ...protocol.acp import dig
from ...protocol.convert import from_params
from ...protocol.encoding import decode_text
from ...protocol.text import loads
from ..confinement import Needs
from ..redaction import is_secret

_LONGEST_LOGIN_FILE = 1024 * 1024


@frozen
class Preset:
    """A known agent. `Preset()` stands for an unknown agent."""

    title: str = ""
    kind: str = "acp"
    command: list[str] = field(factory=list)
    tested: bool = False
    #: How to install the agent. It is shown to the user, and never run.
    install: str = ""
    sign_in: list[str] = field(factory=list)
    #: The command that opens the conversation `{id}` in the agent's own terminal interface.
    resume: list[str] = field(factory=list)
    #: The arguments that choose `{model}`.
    model: list[str] = field(factory=list)
    #: The variables that sign this agent in, and no other.
    keys: list[str] = field(factory=list)
    #: First a key that other programs also read, then the variables that go with that key.
    shared: list[str] = field(factory=list)
    #: Variables that the agent is given unless the user sets them.
    env: dict[str, str] = field(factory=dict)
    #: The agent's own folder, the variable that moves it, and the file there that holds a login.
    home: str = ""
    home_variable: str = ""
    login_file: str = ""
    #: The places in that file's JSON, one of which holds the login. With none, any content counts.
    login_fields: list[str] = field(factory=list)
    cancel_leaves_tools_running: bool = False
    #: Which of `tokens` and `cost` the agent reports during a turn, so that a budget holds. None if unknown.
    budgets: list[str] | None = None
    sandbox: Needs = field(factory=Needs)

    def has_own_login(self, env: Mapping[str, str]) -> bool:
        return any(map(env.get, self.keys)) or self.has_login_file(env)

    def has_login_file(self, env: Mapping[str, str]) -> bool:
        home = env.get(self.home_variable) or self.home.replace("~", env.get("HOME") or str(Path.home()))
        path = Path(home, self.login_file)
        # The file may hold no login: Claude Code also keeps its MCP servers' tokens there.
        with suppress(OSError, ValueError):
            if self.login_file and path.is_file() and path.stat().st_size <= _LONGEST_LOGIN_FILE:
                text = decode_text(path.read_bytes()).strip()
                places = [place.split(".") for place in self.login_fields]
                return any(dig(loads(text), *place) for place in places) if places else bool(text)
        return False

    def login(self, env: Mapping[str, str]) -> bool | None:
        """Whether the agent seems to be signed in; None if there is no telling."""
        if self.has_own_login(env) or any(env.get(name) for name in self.shared if is_secret(name)):
            return True
        return False if self.login_file else None


@cache
def presets() -> dict[str, Preset]:
    here = Path(__file__).resolve()
    text = here.with_suffix(".toml").read_text("utf-8")
    entries = tomllib.loads(text.replace("{providers}", here.parents[1].as_uri()))
    return {name: from_params(entry, Preset) for name, entry in entries.items()}


@cache
def login_variables() -> frozenset[str]:
    """The variables that choose the account of any known agent."""
    known = presets().values()
    return frozenset({"HOME"}.union(*([*one.keys, *one.shared, one.home_variable] for one in known)))
