"""Parses a shell command line, if its meaning is certain without running it.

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
    | (?P<separator> [;&|\n]++ )
    | (?P<redirection> [<>]++&? )
    | ' (?P<quoted> [^']*+ ) '
    | " (?P<double_quoted> (?: [^"\\$`!] | \\[^\n] )*+ ) "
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
    #: The shell may expand the word into something else, as with a glob.
    expands: bool = False


@frozen
class Line:
    commands: list[list[Word]]
    #: One command, with no operator or redirection.
    simple: bool


def from_arguments(argv: Sequence[str]) -> Line | None:
    return _unwrapped(Line([[Word(text) for text in argv]], simple=True))


def parse(text: str) -> Line | None:
    """Split a line into commands and words. Return None if the line is unreadable."""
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
        if kind in ("space", "separator", "redirection"):
            if pieces:
                commands[-1].append(Word("".join(pieces), expands))
            pieces, expands, simple = [], False, simple and kind == "space"
            if kind == "separator":
                commands.append([])
        else:
            piece = token[kind]
            pieces.append(re.sub(r'\\([\\"$`])', r"\1", piece) if kind == "double_quoted" else piece)
            expands |= kind == "expands"
    # Pieces are left over only if a final backslash escaped the space that was appended above.
    return None if pieces else _unwrapped(Line([words for words in commands if words], simple))


def _unwrapped(line: Line) -> Line | None:
    """Replace `bash -lc SCRIPT`, which some agents ask about, with the script, since rules apply to that."""
    match line:
        case Line([[shell, Word("-c" | "-lc"), Word(script, False)]], True) if _SHELL.fullmatch(shell.text):
            return None if script.startswith(("-", "+")) else parse(script)
    return line if line.commands else None
