"""The command and paths that an approval is about. Reading them blocks, since links are resolved."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

from ...protocol import acp, events
from ...protocol.fast_frozen import fast_frozen
from ...protocol.text import clip
from . import paths, programs, shell
from .paths import inside
from .shell import Command, Line
from .words import Word

# The argument names under which agents' tools take commands, folders, paths and patterns.
_COMMANDS = ("command", "cmd")
_FOLDERS = ("cwd", "workdir", "directory", "dir_path")
_PATHS = (
    *("path", "paths", "file_path", "filePath", "filepath", "absolute_path", "notebook_path", "dir_path"),
    *("source", "destination", "old_path", "new_path", "move_path", "grantRoot"),
)
_PATTERNS = ("pattern", "glob", "include")
_FRAGMENT = re.compile(r"""[^\s;&|<>'"\\$`(){}=@:,]+""")

_MOST_FOLDERS = 16
#: After only these operators, a command runs only if an earlier `cd a &&` has succeeded.
_AFTER_SUCCESS = {"&&", "|", "|&", "(", "{"}
_MOVES = ("cd", "pushd", "popd")


@fast_frozen
class Placed:
    command: Command
    #: Every folder in which the command may run. There are several if a `cd` may have failed.
    folders: frozenset[str]
    #: For a `cd`: every folder to which it may lead.
    targets: frozenset[str] = frozenset()


def _place(line: Line, start: str) -> tuple[list[Placed], str | None]:
    """Work out where each command runs, from the `cd` commands before it.

    Returns the commands with their folders, and why those may be wrong, if they may.
    """
    placed, doubt = list[Placed](), None
    here = seen = frozenset([start])
    loops = any("do" in command.operators for command in line.commands)
    for index, command in enumerate(line.commands):
        if not _AFTER_SUCCESS.issuperset(command.operators):
            here = seen
        if not command.words or command.words[0].text not in _MOVES:
            placed.append(Placed(command, here))
            continue
        match command.words:
            case [Word("cd"), Word(name, False)] if name[:1] not in "-+" and len(seen) < _MOST_FOLDERS:
                if loops and not name.startswith("/"):
                    doubt = doubt or f"a loop may repeat `cd {clip(name, 60)}`"
                # A shell resolves `link/..` by name, and the programs that it starts by the disk.
                named = paths.absolute([name], here)
                targets = frozenset(paths.as_written(named) | paths.real(named))
                placed.append(Placed(command, here, targets))
                following = [o for after in line.commands[index + 1 : index + 2] for o in after.operators[:1]]
                # After `a || cd b`, `a | cd b` or `! cd b`, what follows may run in the old folder.
                certain = following == ["&&"] and {"||", "|", "|&", "!"}.isdisjoint(command.operators)
                here, seen = targets if certain and targets else here | targets, seen | targets
            case words:
                shown = clip(" ".join(word.text for word in words), 60)
                doubt = doubt or f"it is unclear where `{shown}` leads"
                placed.append(Placed(command, seen))
    return placed, doubt


def _strings(*values: Any) -> Iterator[str]:
    for value in values:
        yield from (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))


def fragments_of(text: str) -> list[str]:
    return _FRAGMENT.findall(text)


class PolicyRequest:
    def __init__(
        self,
        provider: str,
        cwd: str,
        origin: str | None,
        call: events.Call,
        reserved: str | None = None,
        *,
        granted: bool = False,
        tree: str | None = None,
        repository: str | None = None,
    ) -> None:
        """`origin` is the checkout that the session's worktree stands in for. `tree` is that worktree.

        `repository` differs from `origin` only if it is bare.
        """
        self.provider = provider
        self.kind = None if call.kind == "other" else call.kind
        self.cwd = os.path.realpath(cwd)
        self.origin, self.tree = origin, tree or self.cwd
        self._repository = repository
        self._call = call
        self._arguments = call.raw_input if isinstance(call.raw_input, dict) else {}
        #: Why the agent wants a person to decide, if it does.
        self.reserved = reserved
        #: Whether this is a delegation tool that `--delegate` allows with no approval. See `own_tools`.
        self.granted = granted
        self.command = next(filter(None, map(self._arguments.get, _COMMANDS)), None)

    def about_file(self, kind: str, name: str, folders: Iterable[str]) -> "PolicyRequest":
        """The read or edit that a redirection amounts to."""
        locations = [{"path": os.path.join(folder, name)} for folder in folders]
        call = events.Call(kind=kind, locations=locations)
        return PolicyRequest(
            self.provider,
            self.cwd,
            self.origin,
            call,
            self.reserved,
            tree=self.tree,
            repository=self._repository,
        )

    @cached_property
    def line(self) -> shell.Line:
        if not self.runs:
            return shell.Line()
        if self._arguments.get("env") or self._arguments.get("args"):
            return shell.Line(doubt="the agent adds variables or arguments to it")
        if isinstance(self.command, list) and all(isinstance(word, str) for word in self.command):
            return shell.from_arguments(self.command)
        if isinstance(self.command, str):
            return shell.parse(self.command)
        return shell.Line(doubt="the agent does not give its text")

    @cached_property
    def _placed(self) -> tuple[list[Placed], str | None]:
        return _place(self.line, self._folder)

    @cached_property
    def commands(self) -> list[Placed]:
        return self._placed[0]

    @cached_property
    def doubt(self) -> str | None:
        """Why the line may run other commands than `commands`, or in other folders, as a clause about it."""
        return self.line.doubt or self._placed[1]

    @cached_property
    def _folder(self) -> str:
        """The folder in which the command would run."""
        named = next(filter(None, _strings(*map(self._arguments.get, _FOLDERS))), "")
        return os.path.realpath(os.path.join(self.cwd, os.path.expanduser(named))) if self.runs else self.cwd

    @cached_property
    def runs(self) -> bool:
        return self.kind == "execute" or self.command is not None

    def equivalents(self, folder: str) -> list[str]:
        """The folder and, in a worktree, those that it stands in for. The one in `origin` is last."""
        roots = (
            dict.fromkeys(filter(None, (self._repository, self.origin))) if inside(folder, self.tree) else ()
        )
        return [folder, *(f"{root}{folder[len(self.tree) :]}" for root in roots)]

    @cached_property
    def folders(self) -> set[str]:
        """Every folder in which part of the request may run."""
        return {self._folder}.union(*(placed.folders for placed in self.commands))

    @cached_property
    def _words_by_folder(self) -> dict[frozenset[str], list[Word]]:
        found: dict[frozenset[str], list[Word]] = {}
        for placed in self.commands:
            command = placed.command
            words = found.setdefault(placed.folders, [])
            # A `cd` reaches nothing by itself, and its folder is that of the words after it.
            words += *command.reads, *command.writes
            words += command.words[:1] if placed.targets else programs.possible_files(command, self._piped)
        return found

    @cached_property
    def words(self) -> list[Word]:
        return [word for command in self.line.commands for word in programs.without_message(command)]

    @cached_property
    def _piped(self) -> bool:
        """Whether one command's output may reach another."""
        return any({"|", "|&", "$("}.intersection(command.operators) for command in self.line.commands)

    @cached_property
    def programs(self) -> dict[str, list[list[Word]]]:
        """The words of each command, by its program's name."""
        found: dict[str, list[list[Word]]] = {}
        for words in filter(None, (placed.command.words for placed in self.commands)):
            found.setdefault(words[0].text.rpartition("/")[2], []).append(words)
        return found

    @cached_property
    def fragments(self) -> list[str]:
        """Every piece of the command that might be a program or a path, even in an option or a script."""
        return fragments_of(" ".join([*(word.text for word in self.words), *self._scripts()]))

    def _scripts(self) -> Iterator[str]:
        """The here-documents and here-strings that a program may run."""
        commands = self.line.commands
        piped = any(operator in ("|", "|&") for command in commands for operator in command.operators)
        passed_on = piped or any(word.unknown for word in self.words)
        for command in commands:
            if passed_on or not command.words or command.words[0].text not in programs.TAKE_PLAIN_TEXT:
                yield from (word.text for word in command.inputs)

    @cached_property
    def names(self) -> list[str]:
        return [fragment.rpartition("/")[2] for fragment in self.fragments]

    @cached_property
    def name_set(self) -> set[str]:
        return set(self.names)

    @cached_property
    def expands(self) -> bool:
        return any(word.expands for words in self._words_by_folder.values() for word in words)

    @cached_property
    def _with_scripts(self) -> list[shell.Command]:
        return list(programs.with_scripts(self.line.commands))

    @cached_property
    def has_unknown_program(self) -> bool:
        return programs.any_unknown(self._with_scripts)

    @cached_property
    def with_unknown_words(self) -> list[list[Word]]:
        """The words of each command that has an unknown word, and of each command that it may wrap."""
        return [words for command in self._with_scripts for words in programs.with_unknown_words(command)]

    @cached_property
    def _named_paths(self) -> set[str]:
        """Any word of a command may be a path. Empty if the paths are unknown."""
        if not self.runs:
            return self._paths_in_arguments()
        groups = [paths.absolute({w.text for w in ws}, fs) for fs, ws in self._words_by_folder.items()]
        if not groups or not all(groups):
            return set()
        if self.kind != "execute":  # Some file tools have an argument `command`, such as "view".
            groups.append(self._paths_in_arguments())
        return set[str]().union(*groups)

    def _paths_in_arguments(self) -> set[str]:
        places = acp.objects(self._call.locations) + acp.objects(self._call.content)
        patterns = _strings(*map(self._arguments.get, _PATTERNS))
        names = [
            *_strings(*(place.get("path") for place in places), *map(self._arguments.get, _PATHS)),
            *(pattern for pattern in patterns if pattern.startswith(("/", "~")) or ".." in pattern),
        ]
        return paths.absolute(names, [self.cwd])

    @cached_property
    def real_paths(self) -> set[str]:
        """The named paths, with links followed."""
        return paths.real(self._named_paths)

    @cached_property
    def all_paths(self) -> set[str]:
        """The named paths, both with links followed and as written."""
        return self.real_paths | paths.as_written(self._named_paths)

    @cached_property
    def possible_paths(self) -> set[str]:
        """Paths implied inside a word, after a `-C`, or by a search's filter. Empty if there are too many."""
        if self.runs:
            names, folders = set(self.fragments), [self._folder]
            for fragment, following in pairwise([*self.fragments, "~"]):
                if fragment in ("cd", "pushd", "-C"):
                    folders.append(os.path.join(folders[-1], os.path.expanduser(following)))
            folders += self.folders
        else:
            filters = [*_strings(*map(self._arguments.get, _PATTERNS[1:]))] or ["."]
            names, folders = {name.replace("*", "") for name in filters}, [*self.all_paths]
        implied = paths.absolute(names, set(folders))
        new = implied - self._named_paths
        return self.all_paths | paths.real(new) | paths.as_written(new) if implied else set()

    @cached_property
    def path_names(self) -> set[str]:
        """The name of each file and folder on the way to a named or possible path."""
        return set("/".join(self.all_paths | self.possible_paths).split("/"))

    @cached_property
    def path_text(self) -> str:
        return "/".join(self.path_names)
