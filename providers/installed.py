"""The provider for any agent that is a program on this machine, whatever its protocol."""

import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeAlias

from attrs import evolve, frozen

from ..protocol.text import JsonObject
from .config.command import read_argv, read_own_environment, read_words
from .config.presets import Preset
from .config.table import Table
from .interface import Command, Opening, Translator

#: Makes the translator for one process. The string is the command that signs in, or is empty.
Translate: TypeAlias = Callable[[Opening, str], Translator]

_UNKNOWN = Preset()


def _without(env: Mapping[str, str], names: list[str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in names}


@frozen
class Installed:
    kind: str
    cancel_leaves_tools_running: bool
    _translate: Translate
    _preset: Preset
    _argv: tuple[str, ...]
    _inherited: Mapping[str, str]
    #: The variables that the config names.
    _configured: Mapping[str, str]
    #: Whether this is an unchanged preset, which the config does not mention.
    _unasked: bool = False

    @classmethod
    def read(
        cls, kind: str, translate: Translate, table: Table, folder: Path, preset: Preset = _UNKNOWN
    ) -> "Installed":
        """Read the config keys that all installed agents share. `folder` holds the config."""
        leaves_tools_running = table.flag(
            "cancel_leaves_tools_running", default=preset.cancel_leaves_tools_running
        )
        configured = read_own_environment(table)
        if (model := table.text("model", "").strip()) and not preset.model:
            advice = "Choose it for each session, or with the agent's own flag in `args`"
            raise table.wrong("model", f"cannot be passed to this agent as it starts. {advice}")
        model_argv = [word.replace("{model}", model) for word in preset.model if model]
        more = read_words(table, "args")
        argv = (*read_argv(table, folder, preset.command), *more, *model_argv)
        inherited = table.environment.variables(configured, [*preset.keys, *preset.shared])
        return cls(kind, leaves_tools_running, translate, preset, argv, inherited, configured)

    def as_preset(self) -> "Installed":
        return evolve(self, unasked=True)

    @property
    def description(self) -> str:
        # Show only the program, since its arguments may hold a key.
        return self._preset.title or f"{'ACP' if self.kind == 'acp' else self.kind} agent {self._argv[0]}"

    @property
    def command(self) -> Command:
        """The command is computed each time, since the user may sign in while the daemon runs."""
        shared, env = self._preset.shared, {**self._preset.env, **self._inherited, **self._configured}
        if self._preset.home_variable in self._configured and self._preset.has_login_file(env):
            # This is a second account. Withhold the first account's token, which would override its login.
            env = _without(env, self._preset.keys) | dict(self._configured)
        stray_key = shared and env.get(shared[0]) and shared[0] not in self._configured
        if stray_key and self._preset.has_own_login(env):
            # The key may be meant for the built-in agent. This agent would silently prefer it, and bill it.
            env = _without(env, shared) | dict(self._configured)
        return Command(self._argv, env, "command", self._preset.sandbox)

    @property
    def facts(self) -> JsonObject:
        preset = self._preset
        return {
            "preset": self._unasked,
            "tested": preset.tested,
            "budgets": preset.budgets,
            "login": preset.login(self.command.env),
            "signIn": self._sign_in or None,
            "install": preset.install or None,
            "resume": self._for_a_terminal(preset.resume) or None,
        }

    def translator(self, opening: Opening) -> Translator:
        return self._translate(opening, self._sign_in)

    @property
    def _sign_in(self) -> str:
        return shlex.join(self._for_a_terminal(self._preset.sign_in))

    def _for_a_terminal(self, argv: list[str]) -> list[str]:
        """Adapt one of the preset's commands to use this provider's program and account."""
        if not argv:
            return []
        program = self._argv[0] if Path(self._argv[0]).name == argv[0] else argv[0]
        names = ("HOME", self._preset.home_variable)
        account = [f"{name}={self._configured[name]}" for name in names if name in self._configured]
        return [*(["env", *account] if account else []), program, *argv[1:]]
