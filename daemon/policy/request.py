"""The command and paths that an approval is about. Reading them blocks, since links are resolved."""

import os
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from ...protocol import acp, events
from . import shell

# The argument names under which agents' tools take commands, folders, paths and patterns.
_COMMANDS = ("command", "cmd")
_FOLDERS = ("cwd", "workdir", "directory", "dir_path")
_PATHS = (
    *("path", "paths", "file_path", "filePath", "filepath", "absolute_path", "notebook_path", "dir_path"),
    *("source", "destination", "old_path", "new_path", "move_path", "grantRoot"),
)
_PATTERNS = ("pattern", "glob", "include")
_MOST_PATHS = 2000
_FRAGMENT = re.compile(r"""[^\s;&|<>'"\\$`(){}=@:,]+""")


def _strings(*values: Any) -> Iterator[str]:
    for value in values:
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def fragments_of(text: str) -> list[str]:
    return _FRAGMENT.findall(text)


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class PolicyRequest:
    def __init__(self, provider: str, cwd: str, origin: str | None, call: events.Call) -> None:
        """`origin` is the directory that the session's worktree, if it has one, stands in for."""
        self.provider = provider
        self.kind = None if call.kind == "other" else call.kind
        self.cwd = os.path.realpath(cwd)
        self._origin = origin
        self._call = call
        self._arguments = call.raw_input if isinstance(call.raw_input, dict) else {}
        self.command = next(filter(None, map(self._arguments.get, _COMMANDS)), None)

    @cached_property
    def line(self) -> shell.Line | None:
        """The parsed command, or None if there is no command or its effect cannot be determined."""
        if self._arguments.get("env") or self._arguments.get("args"):
            return None
        if isinstance(self.command, list) and all(isinstance(word, str) for word in self.command):
            return shell.from_arguments(self.command)
        return shell.parse(self.command) if isinstance(self.command, str) else None

    @cached_property
    def _folder(self) -> str:
        """The folder in which the command would run."""
        named = next(filter(None, _strings(*map(self._arguments.get, _FOLDERS))), "")
        return os.path.realpath(os.path.join(self.cwd, os.path.expanduser(named))) if self.runs else self.cwd

    @property
    def runs(self) -> bool:
        return self.kind == "execute" or self.command is not None

    @cached_property
    def directories(self) -> list[list[str]]:
        """The session's directory and the command's, each with its equivalent under `origin`, if any."""
        return [
            [folder, self._origin + folder[len(self.cwd) :]]
            if self._origin and inside(folder, self.cwd)
            else [folder]
            for folder in (self.cwd, self._folder)
        ]

    @cached_property
    def words(self) -> list[shell.Word]:
        return [word for words in self.line.commands for word in words] if self.line else []

    @cached_property
    def fragments(self) -> list[str]:
        """Every piece of the command that might be a program or a path, even in an option or a script."""
        return fragments_of(" ".join(word.text for word in self.words))

    @cached_property
    def names(self) -> list[str]:
        return [fragment.rpartition("/")[2] for fragment in self.fragments]

    @cached_property
    def name_set(self) -> set[str]:
        return set(self.names)

    @cached_property
    def expands(self) -> bool:
        return any(word.expands for word in self.words)

    @cached_property
    def _named_paths(self) -> list[str]:
        if self.runs:
            return [word.text for word in self.words]
        places = acp.objects(self._call.locations) + acp.objects(self._call.content)
        patterns = _strings(*map(self._arguments.get, _PATTERNS))
        return [
            *_strings(*(place.get("path") for place in places), *map(self._arguments.get, _PATHS)),
            *(pattern for pattern in patterns if pattern.startswith(("/", "~")) or ".." in pattern),
        ]

    def _absolute(self, names: list[str], folders: list[str]) -> set[str]:
        if len(names) * len(folders) > _MOST_PATHS or any("\0" in name or len(name) > 4096 for name in names):
            return set()
        # Tools differ on whether they expand a tilde.
        forms = {form for name in names if name for form in (name, os.path.expanduser(name))}
        return {os.path.join(folder, form) for folder in folders for form in forms}

    @cached_property
    def real_paths(self) -> set[str]:
        """The named paths, with links followed. Any word of a command may be a path. Empty if unknown."""
        return _real(self._absolute(self._named_paths, [self._folder]))

    @cached_property
    def all_paths(self) -> set[str]:
        """The named paths, both with links followed and as written."""
        return self.real_paths | set(map(os.path.normpath, self._absolute(self._named_paths, [self._folder])))

    @cached_property
    def possible_paths(self) -> set[str]:
        """Paths implied inside a word, after a `cd`, or by a search's filter. Empty if there are too many."""
        if self.runs:
            names, folders = self.fragments, [self._folder]
            for fragment, following in pairwise([*names, "~"]):
                if fragment in ("cd", "pushd", "-C"):
                    folders.append(os.path.join(folders[-1], os.path.expanduser(following)))
        else:
            names = [*_strings(*map(self._arguments.get, _PATTERNS[1:]))] or ["."]
            names, folders = [name.replace("*", "") for name in names], sorted(self.all_paths)
        paths = self._absolute(names, folders)
        return _real(paths) | set(map(os.path.normpath, paths))

    @cached_property
    def path_text(self) -> str:
        return "\0".join(self.all_paths | self.possible_paths)


def _real(paths: set[str]) -> set[str]:
    # Tools also differ on whether `link/..` follows the link first.
    return {os.path.realpath(form) for form in paths | set(map(os.path.normpath, paths))}
