"""The command and path patterns of rules.

A request is tested in two ways. `covers` is for allowing: it is True only if the whole request certainly
matches. `touches` is for denying: it is True if any part matches, and None if that cannot be determined.
"""

import fnmatch
import os
import re
from functools import lru_cache
from itertools import chain, takewhile
from pathlib import PurePosixPath

from .paths import inside
from .request import PolicyRequest, fragments_of
from .words import Word, read_words


class CommandPattern:
    """Words, in which `*` stands for any characters. A last word of `*` stands for any further arguments."""

    def __init__(self, pattern: str) -> None:
        if not (words := [word.text for word in read_words(pattern.strip()) or ()]):
            raise ValueError("must be one command, with no operator, substitution or redirection")
        self._open_ended = words[-1] == "*"
        self._words = words[:-1] if self._open_ended else words
        self._names = [part.rpartition("/")[2] for word in self._words for part in fragments_of(word)]
        self._literal_names = {
            part.rpartition("/")[2] for word in self._words if "*" not in word for part in fragments_of(word)
        }
        #: The name of the program, unless the pattern matches several.
        self._program = None if "*" in words[0] else words[0].rpartition("/")[2]

    def _matches(self, texts: list[str]) -> bool:
        long_enough = len(texts) >= len(self._words) if self._open_ended else len(texts) == len(self._words)
        return long_enough and all(map(_word_matches, self._words, texts))

    def may_cover(self, request: PolicyRequest) -> bool:
        """A fast test, which among many rules nearly all fail."""
        return self._literal_names <= request.name_set

    def covers(self, words: list[Word]) -> bool:
        # One word past the pattern's end is enough to tell, however long the command is.
        return self._matches([word.text for word in words[: len(self._words) + 1]]) and not any(
            word.expands or (word.text != pattern and ".." in word.text.split("/"))
            for pattern, word in zip(self._words, words, strict=False)
        )

    def touches(self, request: PolicyRequest) -> bool | None:
        if not request.runs:
            return None if request.kind is None else False
        unsure = bool(request.doubt) or request.expanding_programs
        programs = request.programs
        for words in programs.get(self._program, ()) if self._program else chain(*programs.values()):
            program, *arguments = (word.text for word in words[: len(self._words) + 1])
            if any(self._matches([name, *arguments]) for name in (program, program.rpartition("/")[2])):
                return True
            pairs = zip(self._words[1:], words[1:], strict=False)
            unsure |= next((got.expands for want, got in pairs if not _word_matches(want, got.text)), False)
        if unsure or not self.may_cover(request):
            return None if unsure else False
        # Unsure if the pattern's words occur in order among others: behind `sudo`, or in a quoted script.
        names = iter(request.names)
        return (
            None if all(any(_word_matches(want, name) for name in names) for want in self._names) else False
        )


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
        # Every matching path has these names and this text, so most requests can skip the regex.
        required = names if self._target in (None, self._stem) else []
        self._required_names = {name for name in required if not re.search("[*?]", name)}
        self._required_text = max(re.split("[*?/]", "/".join(required)), key=len)

    def regexes(self, cwd: str) -> list[str]:
        """Regular expressions that match the whole of each absolute path that the pattern stands for."""
        prefix = "" if self._absolute else re.escape(cwd.rstrip("/"))
        target = [f"{re.escape(self._target)}(/.*)?"] if self._target and self._target != self._stem else []
        return [prefix + self._regex.pattern, *target]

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
        if self._required_names <= request.path_names and self._required_text in request.path_text:
            if self._matches_any(request.all_paths, request.cwd):
                return True
            if self._matches_any(request.possible_paths, request.cwd):
                return None
        # Searching, copying or removing a parent folder also reaches the paths inside it.
        stem = self._stem if self._absolute else request.cwd + self._stem
        above = not request.all_paths.isdisjoint(_folders_above(stem, self._target))
        return None if above or request.doubt or request.expands or not request.possible_paths else False


@lru_cache(maxsize=4096)
def _folders_above(*paths: str | None) -> frozenset[str]:
    return frozenset(str(folder) for path in paths if path for folder in PurePosixPath(path).parents)


def _name_regex(name: str) -> str:
    return re.sub(r"(\\\*)+", "[^/]*", re.escape(name)).replace(r"\?", "[^/]")
