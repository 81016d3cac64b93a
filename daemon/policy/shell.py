"""Reads a shell command line as far as it can be read without running it, and no further.

Only plain words, quotes and the operators that join commands are understood. Anything else, such as a
substitution or a subshell, makes the whole line unreadable: a rule must never guess what a shell would do.
"""

import re
from collections.abc import Sequence

from attrs import frozen

LONGEST_LINE = 100_000

_TOKEN = re.compile(
    r"""
      (?P<space> [ \t]++ )
    | (?P<joint> [;&|\n]++ )
    | (?P<redirection> [<>]++&? )
    | ' (?P<quoted> [^']*+ ) '
    | " (?P<doubled> (?: [^"\\$`!] | \\[^\n] )*+ ) "
    | \\ (?P<escaped> [^\n] )
    | (?P<plain> [^\s;&|<>'"\\$`(){}!\#*?\[\]~^]++ )
    | (?P<expands> [*?\[\]~^] )
    """,
    re.VERBOSE,
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_SHELL = re.compile(r"((/usr)?(/local)?/bin/|/opt/homebrew/bin/)?(ba|da|z)?sh")


@frozen
class Word:
    text: str
    #: The shell may replace it with something else, as it does a glob.
    expands: bool = False


@frozen
class Line:
    commands: list[list[Word]]
    #: One command, with no operator or redirection.
    simple: bool


def from_arguments(argv: Sequence[str]) -> Line | None:
    return _unwrapped(Line([[Word(text) for text in argv]], simple=True))


def parse(text: str) -> Line | None:
    """None if it is unreadable."""
    text = text.strip(" \t\n")
    if len(text) > LONGEST_LINE or _CONTROLS.search(text):
        return None
    commands: list[list[Word]] = [[]]
    pieces: list[str] = []
    simple, expands, position = True, False, 0
    text += " "
    while position < len(text):
        if not (token := _TOKEN.match(text, position)) or not token.lastgroup:
            return None
        kind, position = token.lastgroup, token.end()
        if kind in ("space", "joint", "redirection"):
            if pieces:
                commands[-1].append(Word("".join(pieces), expands))
            pieces, expands, simple = [], False, simple and kind == "space"
            if kind == "joint":
                commands.append([])
        else:
            pieces.append(re.sub(r'\\([\\"$`])', r"\1", token[kind]) if kind == "doubled" else token[kind])
            expands |= kind == "expands"
    # A final backslash would have taken the space that was added as its own.
    return None if pieces else _unwrapped(Line([words for words in commands if words], simple))


def _unwrapped(line: Line) -> Line | None:
    """Some agents ask about `bash -lc SCRIPT`, and it is the script that rules are about."""
    match line:
        case Line([[shell, Word("-c" | "-lc"), Word(script, False)]], True) if _SHELL.fullmatch(shell.text):
            return None if script.startswith(("-", "+")) else parse(script)
    return line if line.commands else None
