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
from .programs import name_of, unknown_comes_first
from .request import PolicyRequest, fragments_of
from .words import Word, read_words

BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}")
_MOST_ALTERNATIVES = 1000


class CommandPattern:
    """Words, in which `*` stands for any characters. A last word of `*` stands for any further arguments."""

    def __init__(self, pattern: str) -> None:
        if not (words := [word.text for word in read_words(pattern.strip()) or ()]):
            raise ValueError("must be one command, with no operator, variable, substitution or redirection")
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

    def _may_become(self, words: list[Word]) -> bool:
        """Whether the unknown words of a command could make it match."""
        program = words[0].text
        if self._words and not any(_word_matches(self._words[0], n) for n in (program, name_of(words[0]))):
            return False
        for index, (want, got) in enumerate(zip(self._words[1:], words[1:], strict=False), 1):
            if got.unknown or not _word_matches(want, got.text):
                return unknown_comes_first(words[index:])
        return True  # The unknown words come last, and may expand to nothing.

    def touches(self, request: PolicyRequest) -> bool | None:
        if not request.runs:
            return None if request.kind is None else False
        unsure = bool(request.line.doubt) or request.has_unknown_program
        unsure = unsure or any(map(self._may_become, request.with_unknown_words))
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
        pattern = with_home(pattern)
        self._absolute = pattern.startswith("/")
        self._names = names = [name for name in pattern.split("/") if name not in ("", ".")]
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

    def moved(self, checkout: str, worktree: str) -> list["PathPattern"]:
        """Patterns for the places in the worktree that this absolute pattern names in the checkout."""
        if not self._absolute or self._names[:1] == ["**"]:
            return []
        forms = [self._names, *([self._target.split("/")[1:]] if self._target else [])]
        rests = {rest for names in forms for rest in _below(tuple(names), tuple(checkout.split("/")[1:]))}
        return [PathPattern("/".join([worktree, *rest])) for rest in rests]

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
        unclear = request.doubt or request.expands or request.has_unknown_program
        return None if above or unclear or not request.possible_paths else False


@lru_cache(maxsize=4096)
def _below(pattern: tuple[str, ...], folder: tuple[str, ...]) -> frozenset[tuple[str, ...]]:
    """What is left of a pattern's names once they have matched the folder's."""
    if not folder or not pattern:
        return frozenset([pattern])
    if pattern[0] == "**":
        return _below(pattern[1:], folder) | _below(pattern, folder[1:])
    return (
        _below(pattern[1:], folder[1:]) if re.fullmatch(_name_regex(pattern[0]), folder[0]) else frozenset()
    )


def with_home(path: str) -> str:
    """Replace a leading `~` or `$HOME`. Any other variable there would never match, so it is refused."""
    first, slash, rest = path.partition("/")
    if first in ("~", "$HOME", "${HOME}"):
        return os.path.realpath(os.path.expanduser("~")) + slash + rest
    if variable := re.search(r"(?<![^/])\$(\{\w+\}|[A-Z][A-Z0-9_]+)(?![^/])", path):
        raise ValueError(f"has the variable {variable[0]}, but only a leading ~ or $HOME is replaced")
    return path


def alternatives(text: str) -> list[str]:
    """The text itself, and each text that its braces stand for, as in `*.{pem,key}`."""
    found = [text]
    for one in found:
        if braces := BRACES.search(one):
            found += (one[: braces.start()] + part + one[braces.end() :] for part in braces[1].split(","))
        if len(found) > _MOST_ALTERNATIVES:
            raise ValueError(f"has braces that stand for more than {_MOST_ALTERNATIVES:,} patterns")
    return [one for one in dict.fromkeys(found) if one == text or not BRACES.search(one)]


def command_patterns(text: str) -> list[CommandPattern]:
    """Braces in quotes are themselves, as in a shell."""
    words = read_words(text.strip()) or ()
    if not any(word.expands and BRACES.search(word.text) for word in words):
        return [CommandPattern(text)]
    return [CommandPattern(one) for one in alternatives(text)]


@lru_cache(maxsize=4096)
def _folders_above(*paths: str | None) -> frozenset[str]:
    return frozenset(str(folder) for path in paths if path for folder in PurePosixPath(path).parents)


def _name_regex(name: str) -> str:
    return re.sub(r"(\\\*)+", "[^/]*", re.escape(name)).replace(r"\?", "[^/]")
