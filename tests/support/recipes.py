"""How to aim each real agent at a mock model, in a throwaway home. `{url}` stands for the model's address.

None gives a command: each agent is found on the PATH by its preset, as a user's would be.
"""

import itertools
import json
from pathlib import Path

from attrs import evolve, field, frozen

from support.model_server import KEY, call
from support.system_path import system_path

INSTALLS = Path(__file__).parents[2] / ".agents"
_calls = itertools.count(1)


def use(name, /, **arguments):
    return call(name, f"call_{next(_calls)}", **arguments)


@frozen
class Recipe:
    #: The shell tool's name, its argument for the command, and its other arguments.
    shell: tuple
    #: A pattern for the folder, under the home, that holds its conversations.
    conversations: str
    env: dict = field(factory=dict)
    files: dict = field(factory=dict)
    #: What a user who has not signed in lacks.
    login_env: dict = field(factory=dict)
    login_files: dict = field(factory=dict)
    #: The rest of its entry in config.toml, and the settings that make a session ask for approval.
    entry: str = ""
    config: dict = field(factory=dict)
    asks: bool = True

    def run(self, command):
        name, argument, others = self.shell
        return use(name, **{argument: command}, **others)

    def prepare(self, name, home, url, *, signed_in=True):
        """Write its files, and return its environment."""
        for path, text in (self.files | (self.login_files if signed_in else {})).items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(
                (text if isinstance(text, str) else json.dumps(text)).replace("{url}", url)
            )
        # Beside the home, because Codex will not work from one inside the temporary folder.
        (temporary := home.with_name(f"{home.name}-tmp")).mkdir(exist_ok=True)
        folders = [INSTALLS / name / "node_modules/.bin", INSTALLS / name / "bin", INSTALLS / "node/bin"]
        env = {
            "PATH": ":".join([*map(str, folders), system_path(home)]),
            "SHELL": "/bin/bash",
            "TMPDIR": str(temporary),
        }
        own = self.env | (self.login_env if signed_in else {})
        return env | {variable: value.replace("{url}", url) for variable, value in own.items()}


_CLAUDE = Recipe(
    ("Bash", "command", {}),
    ".claude/projects",
    env={
        "ANTHROPIC_BASE_URL": "{url}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
        "CLAUDE_CODE_MAX_RETRIES": "1",
    },
    login_env={"ANTHROPIC_API_KEY": KEY},
    config={"mode": "default"},
)
_CODEX = Recipe(
    ("exec_command", "cmd", {"yield_time_ms": 30_000}),
    ".codex/sessions",
    login_files={
        ".codex/auth.json": {"OPENAI_API_KEY": KEY},
        ".codex/config.toml": """
            model = "mock"
            model_provider = "mock"
            features.request_permissions_tool = true
            suppress_unstable_features_warning = true
            tools.update_plan.enabled = true
            [model_providers.mock]
            name = "mock"
            base_url = "{url}/v1"
            requires_openai_auth = true
            request_max_retries = 0
            stream_max_retries = 1
        """,
    },
    config={"mode": "untrusted", "sandbox": "workspace-write"},
)
_ESCALATED = {"sandbox_permissions": "require_escalated", "justification": "A test"}
_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai-compatible",
    "models": {"mock": {"limit": {"context": 100_000, "output": 1000}, "cost": {"input": 1, "output": 1}}},
    "options": {"baseURL": "{url}/v1", "apiKey": "{env:OPENCODE_API_KEY}"},
}
_PI_MODEL = {"id": "mock", "cost": {"input": 1, "output": 1, "cacheRead": 1, "cacheWrite": 1}}
_PI_PROVIDER = {"baseUrl": "{url}/v1", "api": "openai-completions", "apiKey": KEY, "models": [_PI_MODEL]}

RECIPES = {
    "claude": _CLAUDE,
    "codex": _CODEX,
    "gemini": Recipe(
        ("run_shell_command", "command", {}),
        ".gemini/tmp/*/chats",
        env={"GOOGLE_GEMINI_BASE_URL": "{url}", "GEMINI_CLI_TRUST_WORKSPACE": "true"},
        files={
            ".gemini/settings.json": {
                "security": {"auth": {"selectedType": "gemini-api-key"}},
                "privacy": {"usageStatisticsEnabled": False},
                "general": {"enableAutoUpdate": False},
            }
        },
        login_env={"GEMINI_API_KEY": KEY},
        entry='model = "gemini-2.5-flash"',
    ),
    "opencode": Recipe(
        ("bash", "command", {"description": "A test"}),
        ".local/share/opencode",
        env={"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"},
        files={
            ".config/opencode/opencode.json": {
                "model": "mock/mock",
                "enabled_providers": ["mock"],
                "provider": {"mock": _OPENCODE_PROVIDER},
                "permission": {"bash": "ask"},
            }
        },
        login_env={"OPENCODE_API_KEY": KEY},
    ),
    "qwen": Recipe(
        ("run_shell_command", "command", {"is_background": False}),
        ".qwen/projects",
        files={
            ".qwen/settings.json": {
                "privacy": {"usageStatisticsEnabled": False},
                "ui": {"enableFollowupSuggestions": False},
                "memory": {"enableManagedAutoMemory": False},
            }
        },
        login_env={"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "{url}/v1", "OPENAI_MODEL": "mock"},
        config={"mode": "default"},
    ),
    "vibe": Recipe(
        ("bash", "command", {}),
        ".vibe/logs/session",
        files={
            ".vibe/config.toml": """
                active_model = "mock"
                enable_telemetry = false
                enable_update_checks = false
                providers = [{name = "mock", api_base = "{url}/v1", api_key_env_var = "MISTRAL_API_KEY"}]
                models = [{name = "mock", provider = "mock", alias = "mock", input_price = 1}]
            """
        },
        login_env={"MISTRAL_API_KEY": KEY},
    ),
    "pi": Recipe(
        ("bash", "command", {}),
        ".pi/agent/sessions",
        env={"PI_OFFLINE": "1"},
        login_files={
            ".pi/agent/settings.json": {"defaultProvider": "mock", "defaultModel": "mock"},
            ".pi/agent/models.json": {"providers": {"mock": _PI_PROVIDER}},
        },
        asks=False,
    ),
    "claude-acp": _CLAUDE,
    "codex-acp": evolve(
        _CODEX, shell=(*_CODEX.shell[:2], _CODEX.shell[2] | _ESCALATED), config={"mode": "workspace-write"}
    ),
    # The built-in agent, which needs no install.
    "openai": Recipe(
        ("bash", "command", {}),
        "*/sessions/*",
        env={"OPENAI_BASE_URL": "{url}/v1"},
        login_env={"OPENAI_API_KEY": KEY},
        entry='model = "mock"\nmax_retries = 1',
    ),
}


def prepare_all(names, home, url, *, signed_in=True):
    """The environment of a user who has all of these agents."""
    envs = [RECIPES[name].prepare(name, home, url, signed_in=signed_in) for name in names]
    merged = {variable: value for env in envs for variable, value in env.items()}
    return merged | {"PATH": ":".join(env["PATH"] for env in envs)}


def is_ready(names):
    """Whether these agents are installed, and may run: real agents never do where there is a network."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return not routes and all((INSTALLS / name / "installed").exists() for name in names)
