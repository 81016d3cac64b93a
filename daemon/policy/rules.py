"""Decides an approval without a person, where the user's config or the session's level says how.

Deny beats ask, and ask beats allow. If a request lacks the detail to tell whether a deny rule applies,
a person is asked.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

from attrs import frozen

from ...protocol.acp import TOOL_KINDS
from ...providers.config.table import Table
from .patterns import CommandPattern, PathPattern
from .request import PolicyRequest, inside

T = TypeVar("T")

_READS, _EDITS = ("read", "search"), ("edit", "delete", "move")
#: A write to these files and folders can run a command later, or loosen the agent's own permissions.
_PROTECTED = {".git", ".claude", ".codex", ".gemini", ".qwen", ".opencode", ".vibe", ".pi", ".mcp.json"}
_PROTECTED |= {"opencode.json", "opencode.jsonc"}


@frozen
class Verdict:
    allow: bool
    by: str


@frozen
class Rule:
    """An empty condition always holds. A condition with several values holds if any value matches."""

    name: str
    action: Literal["allow", "deny", "ask"]
    providers: Sequence[str] = ()
    directories: Sequence[str] = ()
    kinds: Sequence[str] = ()
    paths: Sequence[PathPattern] = ()
    commands: Sequence[CommandPattern] = ()

    def _within(self, request: PolicyRequest) -> Iterable[bool]:
        for names in request.directories:
            yield any(inside(name, folder) for name in names for folder in self.directories)

    def covers(self, request: PolicyRequest) -> bool:
        return (
            (not self.providers or request.provider in self.providers)
            and (not self.kinds or (request.kind or "other") in self.kinds)
            and (not self.commands or any(pattern.covers(request) for pattern in self.commands))
            and (not self.directories or all(self._within(request)))
            and (not self.paths or self._covers_paths(request))
        )

    def _covers_paths(self, request: PolicyRequest) -> bool:
        if request.runs or request.kind is None or not request.real_paths:
            return False
        return all(any(p.covers_path(path, request.cwd) for p in self.paths) for path in request.real_paths)

    def touches(self, request: PolicyRequest) -> bool | None:
        if self.providers and request.provider not in self.providers:
            return False
        if self.directories and not any(self._within(request)):
            return False
        answer: bool | None = True
        if self.kinds and (request.kind or "other") not in self.kinds:
            if request.kind is not None:
                return False
            answer = None
        for patterns in (self.commands, self.paths):
            found = [pattern.touches(request) for pattern in patterns]
            if found and True not in found:
                if None not in found:
                    return False
                answer = None
        return answer


def _level_allows(level: str, request: PolicyRequest) -> bool:
    if level == "all":
        return True
    if request.runs or level not in ("reads", "edits"):
        return False
    if request.kind in _READS:
        return True
    if level != "edits" or request.kind not in _EDITS or not request.real_paths:
        return False
    protected = [os.path.realpath(os.path.join(request.cwd, name)) for name in _PROTECTED]
    return all(inside(path, request.cwd) for path in request.real_paths) and not any(
        not _PROTECTED.isdisjoint(path.removeprefix(request.cwd).lower().split("/"))
        or any(inside(path, place) or inside(place, path) for place in protected)
        for path in request.all_paths
    )


def decide(rules: Sequence[Rule], level: str, request: PolicyRequest) -> Verdict | None:
    """Return the verdict of the rules and the session's level, or None if a person must decide."""
    must_ask = False
    for rule in rules:
        if rule.action != "allow" and (touched := rule.touches(request)) is not False:
            if touched and rule.action == "deny":
                return Verdict(False, f"rule:{rule.name}")
            must_ask = True
    if level == "none":
        return Verdict(False, "approve:none")
    if must_ask:
        return None
    for rule in rules:
        if rule.action == "allow" and rule.covers(request):
            return Verdict(True, f"rule:{rule.name}")
    return Verdict(True, f"approve:{level}") if _level_allows(level, request) else None


def _read_list(table: Table, key: str, read: Callable[[str], T]) -> list[T]:
    given, values = key in table, table.names(key)
    if given and not values:
        raise table.wrong(key, "is empty, which would match everything; leave it out if that is meant")
    try:
        return [read(value) for value in values]
    except ValueError as exc:
        raise table.wrong(key, str(exc)) from None


def _one_of(choices: Iterable[str], fold: Callable[[str], str] = str.lower) -> Callable[[str], str]:
    def read(value: str) -> str:
        if (chosen := fold(value.strip())) not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}, not {value!r}")
        return chosen

    return read


def _directory(value: str) -> str:
    if not os.path.isabs(path := os.path.expanduser(value)):
        raise ValueError(f"must be an absolute path, or start with ~, not {value!r}")
    return os.path.realpath(path)


def read_rule(table: Table, number: int, providers: Iterable[str]) -> Rule:
    name, action = table.text("name", str(number)), table.text("action", "").strip().lower()
    conditions = (
        _read_list(table, "provider", _one_of(providers, str)),
        _read_list(table, "directory", _directory),
        _read_list(table, "kind", _one_of(TOOL_KINDS)),
        _read_list(table, "path", PathPattern),
        _read_list(table, "command", CommandPattern),
    )
    table.finish()
    match action:
        case "allow" if conditions[3] and conditions[4]:
            raise table.wrong(
                "path", "cannot go with `command` in a rule that allows: a command can reach any path"
            )
        case "allow" | "deny" | "ask":
            return Rule(name, action, *conditions)
    raise table.wrong("action", 'must be "allow", "deny" or "ask"')
