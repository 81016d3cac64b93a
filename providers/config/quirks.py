"""Changes the commands of particular agents, so that they work in a worktree as they do in the checkout."""

import json
import os
from pathlib import Path

from attrs import evolve

from ..interface import Command

_VARIABLE = "GEMINI_CLI_TRUST_WORKSPACE"


def keeping_its_path(command: Command) -> Command:
    """Codex runs its commands in a login shell, which on Debian and others would set PATH afresh."""
    if Path(command.argv[0]).name != "codex":
        return command
    return evolve(command, argv=(command.argv[0], "-c", "allow_login_shell=false", *command.argv[1:]))


def _is_trusted(rules: dict[str, str], folder: str) -> bool | None:
    """As in Gemini CLI, the longest rule that covers the folder decides. None if no rule does."""
    for path, level in sorted(rules.items(), key=lambda rule: -len(rule[0])):
        covered = Path(path).parent if level == "TRUST_PARENT" else path
        if Path(folder).is_relative_to(os.path.realpath(covered)):
            return level in ("TRUST_FOLDER", "TRUST_PARENT")
    return None


def with_trust_of(command: Command, worktree: str, origin: str) -> Command:
    """Gemini CLI trusts folders by their path. Have it trust the worktree as the user trusts `origin`."""
    env = command.env
    if _VARIABLE in env or not any("gemini" in Path(word).name for word in command.argv[:2]):
        return command
    home = Path(env.get("GEMINI_CLI_HOME") or env.get("HOME", "/"))
    try:
        file = Path(env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / ".gemini/trustedFolders.json")
        rules = dict(json.loads(file.read_bytes()))
        trusted = _is_trusted(rules, worktree) is None and _is_trusted(rules, origin)
    except (OSError, ValueError, TypeError):
        return command
    return evolve(command, env={**env, _VARIABLE: "true"}) if trusted else command
