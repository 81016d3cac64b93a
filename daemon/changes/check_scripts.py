"""Finds the scripts that a check's line runs: itself, or through a Makefile, justfile or `package.json`."""

import json
import posixpath
import re
import tomllib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path

from attrs import field, frozen

from ..policy import shell

_SHELLS = ("sh", "bash", "dash", "zsh")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_JUSTFILES = ("justfile", "Justfile", ".justfile")
_ASSIGNMENT = re.compile(r"^(?:export |override )?(\w+) *[:?]*= *([^#\n]*)", re.MULTILINE)
_RULE = re.compile(r"^([^\s#:=][^\n#:=]*)::?(?!=)([^\n#;]*)(;.*)?.*((?:\n(?:[\t#].*|$))*)", re.MULTILINE)
_VARIABLE = re.compile(r"(?<!\$)\$[({](\w+)[)}]")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
#: How far variables may refer to variables, and recipes call recipes.
_DEEPEST = 8


@cache
def known() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name("check_files.toml").read_text("utf-8"))


def _at(folder: str, word: str) -> str:
    return posixpath.normpath(posixpath.join(folder, word))


def _recipes(makefile: str, goals: list[str]) -> Iterator[str]:
    """The shell lines of the goals and their prerequisites. Asking make itself would run the file."""
    makefile = makefile.replace("\r\n", "\n").replace("\\\n", " ")
    values = {name: value.strip() for name, value in _ASSIGNMENT.findall(makefile) if "$(shell" not in value}
    values = {"CURDIR": ".", "PWD": ".", "SHELL": "sh"} | values

    def expanded(text: str) -> str:
        for _ in range(_DEEPEST):  # A variable with no known value, such as $(MAKE), mostly names a program.
            text = _VARIABLE.sub(lambda use: values.get(use[1], use[1].lower()), text)[: shell.LONGEST_LINE]
        return text

    rules = defaultdict(list)
    for targets, needs, *recipe in _RULE.findall(makefile):
        for target in expanded(targets).split():
            rules[target].append((expanded(needs).split(), "".join(recipe)))
    left = [goal for goal in goals if goal in rules] or [name for name in rules if name[0] != "."][:1]
    while left:
        for needs, recipe in rules.pop(left.pop(), ()):
            left += needs
            for line in expanded(recipe).replace("$<", "".join(needs[:1])).replace("$$", "$").splitlines():
                yield line.lstrip("\t ;@+-")


def _package_scripts(manifest: str, words: list[str]) -> list[str]:
    with suppress(ValueError, LookupError, TypeError):
        scripts = json.loads(manifest)["scripts"]
        name = next((word for word in words if word in scripts), "test" if "t" in words else "")
        return [str(scripts[one]) for one in (f"pre{name}", name, f"post{name}") if one in scripts]
    return []


@frozen
class Scripts:
    """All paths are absolute."""

    _is_file: Callable[[str], bool]
    #: A file's text as it was when the job began. Empty if there was no such file.
    _read: Callable[[str], str]
    #: The folders of other packages, in which a workspace may run the same script.
    _packages: Collection[str] = ()
    _followed: set[tuple[str, str]] = field(factory=set)

    def of(self, line: str, folder: str, depth: int = 0) -> Iterator[str]:
        """The files that the line runs as programs. `folder` is where it starts."""
        commands = shell.parse(line).commands
        for command, following in pairwise([*commands, shell.Command()]):
            words = [word.text for word in command.words]
            is_examined = "|" in following.operators or any(w.text != "/dev/null" for w in command.writes)
            if words[:1] == ["cd"]:
                folder = _at(folder, words[-1])
            # A program whose output a recipe examines is what the recipe tests, and the job may have to fix.
            elif not (depth and is_examined):
                yield from self._of_command(words, folder, depth)

    def _of_command(self, words: list[str], folder: str, depth: int) -> Iterator[str]:
        wrapped = False
        for place, word in enumerate(words):
            program, rest = re.sub(r"(?<=[a-z])[\d.]+$", "", posixpath.basename(word)), words[place + 1 :]
            # `uv run` takes a script by its name alone.
            if ("/" in word or (wrapped and word.endswith(".py"))) and self._is_file(_at(folder, word)):
                yield _at(folder, word)
            if program in known()["interpreters"]:
                yield from self._script_after(program, rest, folder, depth)
            if program == "make":
                yield from self._through_make(rest, folder, depth)
            elif program == "just":
                text = "\n".join(self._read(_at(folder, name)) for name in _JUSTFILES)
                yield from self._through(list(_recipes(re.sub(r"(?m)^ +", "\t", text), rest)), folder, depth)
            elif program in known()["package_runners"]:
                fans_out = any(one.partition("=")[0] in known()["fanning_out"] for one in (program, *rest))
                for package in (folder, *self._packages) if fans_out else [folder]:
                    lines = _package_scripts(self._read(_at(package, "package.json")), rest)
                    yield from self._through(lines, package, depth)
            # After a wrapper come its options, its numbers and its variables, and then its program.
            is_value = words[place - 1] in known()["wrappers_options"]
            skipped = is_value or word == "run" or re.match(r"[-\d]|\w+=", word)
            if not (wrapped := program in known()["wrappers"] or (wrapped and bool(skipped))):
                break

    def _script_after(self, program: str, words: list[str], folder: str, depth: int) -> Iterator[str]:
        for place, word in enumerate(words):
            if program in _SHELLS and re.fullmatch(r"-\w*c", word):
                yield from self.of("".join(words[place + 1 : place + 2]), folder, depth)
                return
            if word in known()["reading_options"]:
                return
            if self._is_file(path := _at(folder, word)):
                yield path
                return

    def _through_make(self, words: list[str], folder: str, depth: int) -> Iterator[str]:
        values = dict(pairwise(words))
        folder = _at(folder, values.get("-C", "."))
        texts = (self._read(_at(folder, name)) for name in ([values["-f"]] if "-f" in values else _MAKEFILES))
        text = next(filter(None, texts), "")
        included = " ".join(re.findall(r"^-?include (.*)", text, re.MULTILINE)).split()
        text = "\n".join([text, *(self._read(_at(folder, name)) for name in included)])
        return self._through(list(_recipes(text, words)), folder, depth)

    def _through(self, lines: list[str], folder: str, depth: int) -> Iterator[str]:
        for line in lines if depth < _DEEPEST else ():
            if (folder, line) not in self._followed:
                self._followed.add((folder, line))
                yield from self.of(_SUBSTITUTION.sub("_", line), folder, depth + 1)
