"""Removes the quotes from a shell word, and says how much of its text is certain without running anything."""

import re

from ...protocol.fast_frozen import fast_frozen

# A `$` is itself only before one of these characters. Bash and zsh each give a meaning to others.
_LONE_DOLLAR = r"\$(?=[\s|)/.,:%;&<>\]]|\\[^\n]|\Z)"
_PIECE = rf"""
      (?P<plain> [^\s;&|<>'"\\$`(){{}}*?\[\]~]++ | {_LONE_DOLLAR} )
    | ' (?P<quoted> [^']*+ ) '
    | " (?P<double_quoted> (?: [^"\\$`]++ | \\[^\n] | {_LONE_DOLLAR} | \$(?=") )*+ ) "
    | \\ (?P<escaped> [^\n] )
    | (?P<special> [*?\[\]{{}}~] )
"""
_PLAIN = re.compile(r"[\w./:,@%+=-]+")
_PIECES = re.compile(_PIECE, re.VERBOSE)
# The groups are left out, as Python's `re` can fail on a group inside a possessive repeat.
_ANY_PIECE = re.sub(r"\?P<\w+>", "?:", _PIECE)
_WORD = re.compile(f"(?:{_ANY_PIECE})++", re.VERBOSE)

#: An expansion that runs no command. `$_` also stands for a substitution that the parser has taken out.
_VARIABLE = r"""
      \$ (?: \w++ | [-?$#!@*] ) (?!\[)
    | \$\{ \#? (?: \w++ | [?@*] ) (?: \[ [\w@*]++ \] )?+
      (?: [-:=+?#%/^,] (?: [^{}()$`'"\\<>] | \$\w )*+ )?+ \}
    | \$\(\( (?: [\w\ +*/%<>=!-] | \$\w )*+ \)\)
"""
_WITH_VARIABLES = re.compile(
    rf"""(?:
          {_VARIABLE} | \$' (?: [^'\\] | \\. )*+ '
        | " (?: [^"\\$`]++ | \\[^\n] | {_VARIABLE} | {_LONE_DOLLAR} | \$(?=") )*+ "
        | {_ANY_PIECE}
    )++""",
    re.VERBOSE,
)
#: The status of the last command, and the shell's other numbers.
_NUMBER = re.compile(r"\$[?$#!](?![\[(])")


@fast_frozen
class Word:
    text: str
    #: The shell may expand the word into something else, as with a glob.
    expands: bool = False
    #: The word has a variable or a substitution, so it may become any words at all.
    unknown: bool = False


def read_word(source: str) -> Word | None:
    """None unless `source` is exactly one word, with no substitution or variable in it."""
    if _PLAIN.fullmatch(source):
        return Word(source)
    if not _WORD.fullmatch(source):
        return None
    pieces, expands = [], False
    for match in _PIECES.finditer(source):
        piece = match[match.lastgroup or 0]
        if match.lastgroup == "double_quoted":
            piece = re.sub(r'\\([\\"$`])', r"\1", piece)
        elif match.lastgroup == "special":
            # A tilde in the middle of a name, as in `HEAD~1`, is itself.
            expands |= piece != "~" or source[match.start() - 1 : match.start()] in ("", "=", ":")
        pieces.append(piece)
    return Word("".join(pieces), expands)


def read_with_variables(source: str) -> Word | None:
    """None unless `source` is exactly one word, which runs no command as it is expanded."""
    if not _WITH_VARIABLES.fullmatch(source):
        return None
    return read_word(_NUMBER.sub("0", source)) or Word(source, expands=True, unknown=True)


def read_words(text: str) -> list[Word] | None:
    """None unless the text is only words, with blanks between them."""
    if _WORD.sub("", text).strip(" \t"):
        return None
    return [word for match in _WORD.finditer(text) if (word := read_word(match[0]))]
