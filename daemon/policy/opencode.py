"""Gives OpenCode a mode that asks, since it comes with none. This blocks.

A mode's permissions override the user's own, so the mode repeats what the user's settings deny.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from attrs import evolve

from ...protocol.acp import dig
from ...providers.interface import Command
from ...providers.sandbox.files import open_plain, pinned

_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_NAMES = ("opencode.json", "opencode.jsonc")
#: Each matches a string too, so as to leave it alone.
_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_LAST_COMMA = re.compile(r'("(?:\\.|[^"\\])*")|,(?=\s*[}\]])')
_LONGEST_FILE = 1024 * 1024


def _settings_files(env: Mapping[str, str], cwd: Path) -> Iterator[Path]:
    """In OpenCode's order: a later one overrides an earlier one."""
    own = Path(env.get("XDG_CONFIG_HOME") or Path(env.get("HOME", "/"), ".config"), "opencode")
    yield from (own / name for name in ("config.json", *_NAMES))
    yield Path(env.get("OPENCODE_CONFIG") or os.devnull)
    folders = [cwd, *cwd.parents]
    root = next((place for place, one in enumerate(folders) if os.path.lexists(one / ".git")), len(folders))
    project = folders[root::-1]
    more = [
        Path(env.get("HOME", "/"), ".opencode"),
        *map(Path, filter(None, [env.get("OPENCODE_CONFIG_DIR")])),
    ]
    for folder in (*project, *(one / ".opencode" for one in project), *more, Path("/etc/opencode")):
        yield from (folder / name for name in _NAMES)


def _read(file: Path, sandbox: str | None) -> Any:
    """OpenCode itself reports a file that it cannot parse."""
    root = sandbox if sandbox and file.is_relative_to(sandbox) else (file := file.resolve()).parent
    with (
        suppress(OSError, ValueError, RecursionError),
        pinned(root, file.parent.relative_to(root)) as folder,
        open_plain(file.name, folder) as opened,
    ):
        text = opened.read(_LONGEST_FILE).decode("utf-8-sig")
        return json.loads(_LAST_COMMA.sub(r"\1", _COMMENT.sub(r"\1", text)))
    return None


def _entries(rules: Any) -> Mapping[str, Any]:
    """A lone action stands for every pattern."""
    return rules if isinstance(rules, dict) else {"*": rules} if rules else {}


def _asking(tool: str, layers: list[Any]) -> dict[str, str]:
    """The user's patterns for the tool, with "ask" for "allow". Of those that match, the last decides."""
    rules = {"*": "ask"}
    for scope in (*layers, *(dig(layer, "agent", "build") for layer in layers)):
        turned_off = {name: "deny" for name, on in _entries(dig(scope, "tools")).items() if on is False}
        for name, patterns in (turned_off | dict(_entries(dig(scope, "permission")))).items():
            if fnmatchcase(tool, "edit" if name in ("write", "patch") else name):
                rules |= {key: "deny" if one == "deny" else "ask" for key, one in _entries(patterns).items()}
    return rules


def with_asking_mode(command: Command, cwd: str, sandbox: str | None) -> Command:
    """Add the mode `ask`, if this is OpenCode. `sandbox` is the folder that a sandboxed agent writes."""
    if not command.needs or _VARIABLE not in command.env:
        return command
    with suppress(ValueError, TypeError):  # OpenCode will say what is wrong with the user's variable.
        given = dict(json.loads(command.env.get(_VARIABLE) or "{}"))
        layers = [_read(file, sandbox) for file in _settings_files(command.env, Path(cwd))]
        layers += [given, {"permission": json.loads(command.env.get("OPENCODE_PERMISSION") or "{}")}]
        permission = {tool: _asking(tool, layers) for tool in ("bash", "edit")}
        mode = {"mode": "primary", "description": "Asks before edits and commands", "permission": permission}
        given["agent"] = {"ask": mode, **given.get("agent", {})}
        return evolve(command, env={**command.env, _VARIABLE: json.dumps(given)})
    return command
