"""The command and path patterns of rules.

A request is tested in two ways. `covers` is for allowing: it is True only if the whole request certainly
matches. `touches` is for denying: it is True if any part matches, and None if that cannot be determined.
"""

import fnmatch
import os
import re
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePosixPath

from . import shell
from .request import PolicyRequest, fragments_of, inside

_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)


class CommandPattern:
    """Words, in which `*` stands for any characters. A last word of `*` stands for any further arguments."""

    def __init__(self, pattern: str) -> None:
        if not (line := shell.parse(pattern)) or not line.simple:
            raise ValueError("must be one command, with no operator, substitution or redirection")
        words = [word.text for word in line.commands[0]]
        self._open_ended = words[-1] == "*"
        self._words = words[:-1] if self._open_ended else words
        self._names = [part.rpartition("/")[2] for word in self._words for part in fragments_of(word)]
        self._literal_names = {name for name in self._names if "*" not in name}

    def _matches(self, texts: list[str]) -> bool:
        long_enough = len(texts) >= len(self._words) if self._open_ended else len(texts) == len(self._words)
        return long_enough and all(map(_word_matches, self._words, texts))

    def covers(self, request: PolicyRequest) -> bool:
        if request.kind != "execute" or not request.line or not request.line.simple:
            return False
        (words,) = request.line.commands
        return self._matches([word.text for word in words]) and not any(
            word.expands or (word.text != pattern and ".." in word.text.split("/"))
            for pattern, word in zip(self._words, words, strict=False)
        )

    def touches(self, request: PolicyRequest) -> bool | None:
        if not request.runs:
            return None if request.kind is None else False
        if not request.line:
            return None
        if not request.expands and not self._literal_names <= request.name_set:
            return False  # A fast path: among many rules, nearly all end here.
        unsure = False
        for words in request.line.commands:
            start = next((n for n, word in enumerate(words) if not _ASSIGNMENT.fullmatch(word.text)), 0)
            program, *arguments = (word.text for word in words[start:])
            if self._matches([program, *arguments]) or self._matches(
                [program.rpartition("/")[2], *arguments]
            ):
                return True
            pairs = zip(self._words, words[start:], strict=False)
            unsure |= next((got.expands for want, got in pairs if not _word_matches(want, got.text)), False)
        # Unsure if the pattern's words occur in order among others: behind `sudo`, or in a quoted script.
        names = iter(request.names)
        in_order = (any(_word_matches(want, name) for name in names) for want in self._names)
        return None if unsure or all(in_order) else False


def _word_matches(pattern: str, text: str) -> bool:
    return pattern == text or ("*" in pattern and fnmatch.fnmatchcase(text, pattern))


class PathPattern:
    """`*` stays within a name and `**` crosses folders. A folder stands for all that is in it."""

    def __init__(self, pattern: str) -> None:
        if not pattern or ".." in pattern.split("/"):
            raise ValueError("must be a path with no `..` in it")
        if pattern.partition("/")[0] == "~":
            pattern = os.path.realpath(os.path.expanduser("~")) + pattern[1:]
        self._absolute = pattern.startswith("/")
        names = [name for name in pattern.split("/") if name not in ("", ".")]
        regex = "".join("(/[^/]+)*" if name == "**" else "/" + _name_regex(name) for name in names)
        self._regex = re.compile(f"{regex}(/.*)?", re.DOTALL)
        literal = list(takewhile(lambda name: not re.search("[*?]", name), names))
        self._stem = "".join(f"/{name}" for name in literal)
        # A deny rule must hold for a link's target too. An allow rule must not: a repository can hold links.
        self._target = os.path.realpath(pattern) if self._absolute and literal == names else None
        #: Every matching path contains this text, so most requests can skip the regex.
        self._required_text = (
            max(re.split("[*?/]", "/".join(names)), key=len) if self._target in (None, self._stem) else ""
        )

    def covers_path(self, path: str, cwd: str) -> bool:
        if not self._absolute and not inside(path, cwd):
            return False
        return bool(self._regex.fullmatch(path if self._absolute else path[len(cwd.rstrip("/")) :]))

    def _matches_any(self, paths: set[str], cwd: str) -> bool:
        return any(
            self.covers_path(path, cwd) or (self._target and inside(path, self._target)) for path in paths
        )

    def touches(self, request: PolicyRequest) -> bool | None:
        if not request.all_paths:
            return False if request.kind in ("fetch", "think", "switch_mode") else None
        if self._required_text in request.path_text:
            if self._matches_any(request.all_paths, request.cwd):
                return True
            if self._matches_any(request.possible_paths, request.cwd):
                return None
        # Searching, copying or removing a parent folder also reaches the paths inside it.
        stem = self._stem if self._absolute else request.cwd + self._stem
        above = not request.all_paths.isdisjoint(_folders_above(stem, self._target))
        return None if above or request.expands or not request.possible_paths else False


@lru_cache(maxsize=4096)
def _folders_above(*paths: str | None) -> frozenset[str]:
    return frozenset(str(folder) for path in paths if path for folder in PurePosixPath(path).parents)


def _name_regex(name: str) -> str:
    return re.sub(r"(\\\*)+", "[^/]*", re.escape(name)).replace(r"\?", "[^/]")
