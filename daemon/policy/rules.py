"""An approval rule: its conditions, and how it is read from TOML."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

from attrs import frozen

from ...protocol.acp import TOOL_KINDS
from ...providers.config.table import Table
from .paths import inside
from .patterns import CommandPattern, PathPattern, alternatives, command_patterns, with_home
from .request import Placed, PolicyRequest

T = TypeVar("T")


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

    def _within(self, request: PolicyRequest, folders: Iterable[str]) -> Iterable[bool]:
        for folder in (request.cwd, *map(os.path.realpath, folders)):
            yield any(inside(name, mine) for name in request.equivalents(folder) for mine in self.directories)

    def _is_for(self, request: PolicyRequest) -> bool:
        return (not self.providers or request.provider in self.providers) and (
            not self.kinds or (request.kind or "other") in self.kinds
        )

    def covers(self, request: PolicyRequest) -> bool:
        """Whether a rule that names no command certainly holds for the whole request."""
        return (
            not self.commands
            and self._is_for(request)
            and (not self.paths or self._covers_paths(request))
            and (not self.directories or all(self._within(request, request.folders)))
        )

    def covers_command(self, request: PolicyRequest, placed: Placed) -> bool:
        return (
            any(pattern.covers(placed.command.words) for pattern in self.commands)
            and self._is_for(request)
            and (not self.directories or all(self._within(request, placed.folders)))
        )

    def is_in_force(self, request: PolicyRequest) -> bool:
        """Whether the rule's provider and directory may hold for the request."""
        return (not self.providers or request.provider in self.providers) and (
            not self.directories or any(self._within(request, request.folders))
        )

    def _covers_paths(self, request: PolicyRequest) -> bool:
        if request.runs or request.kind is None or not request.real_paths:
            return False
        return all(any(p.covers_path(path, request.cwd) for p in self.paths) for path in request.real_paths)

    def guarded_paths(self, request: PolicyRequest) -> list[PathPattern]:
        """A rule that guards a place in a repository also guards that place in the session's worktree."""
        origin = request.origin
        return [
            *self.paths,
            *(moved for p in self.paths if origin for moved in p.moved(origin, request.tree)),
        ]

    def touches(self, request: PolicyRequest) -> bool | None:
        """True if the rule holds for some part of the request, and None if that cannot be determined."""
        if not self.is_in_force(request):
            return False
        answer: bool | None = True
        if self.kinds and (request.kind or "other") not in self.kinds:
            if request.kind is not None:
                return False
            answer = None
        for patterns in (self.commands, self.guarded_paths(request)):
            found = [pattern.touches(request) for pattern in patterns]
            if found and True not in found:
                if None not in found:
                    return False
                answer = None
        return answer


def _read_list(table: Table, key: str, read: Callable[[str], Iterable[T]]) -> list[T]:
    given, values = key in table, table.names(key)
    if given and not values:
        raise table.wrong(key, "is empty, which would match everything; leave it out if that is meant")
    try:
        return [one for value in values for one in read(value)]
    except ValueError as exc:
        raise table.wrong(key, str(exc)) from None


def _one_of(choices: Iterable[str], fold: Callable[[str], str] = str.lower) -> Callable[[str], list[str]]:
    def read(value: str) -> list[str]:
        if (chosen := fold(value.strip())) not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}, not {value!r}")
        return [chosen]

    return read


def _directory(value: str) -> str:
    if not os.path.isabs(path := os.path.expanduser(with_home(value))):
        raise ValueError(f"must be an absolute path, or start with ~, not {value!r}")
    return os.path.realpath(path)


def read_rule(table: Table, number: int | str, providers: Iterable[str]) -> Rule:
    name, action = table.text("name", str(number)), table.text("action", "").strip().lower()
    conditions = (
        _read_list(table, "provider", _one_of(providers, str)),
        _read_list(table, "directory", lambda value: map(_directory, alternatives(value))),
        _read_list(table, "kind", _one_of(TOOL_KINDS)),
        _read_list(table, "path", lambda value: map(PathPattern, alternatives(value))),
        _read_list(table, "command", command_patterns),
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
