"""Finds the simple commands in a shell line, with tree-sitter's grammar of bash.

That grammar is made for editors, and forgives what a shell would read differently. So it is trusted only for
the structure. Each word, each gap between two tokens and the end of each here-document is checked again here.
Whatever is not certain becomes the line's `doubt`.
"""

import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from attrs import define, field

from ...protocol.text import clip
from .words import Word, read_word

if TYPE_CHECKING:
    from tree_sitter import Language, Node

LONGEST_LINE, MOST_COMMANDS, DEEPEST_NESTING = 100_000, 1000, 32
#: On some malformed lines the parser reads the same text again and again. This bounds its time.
_MOST_READS, _READ_BYTES = 20_000, 256

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_SHELL = re.compile(r"((/usr)?(/local)?/bin/|/opt/homebrew/bin/)?(ba|da|z)?sh")
#: What may stand between two tokens. After a blank, a backslash continues the line.
_GAP = re.compile(rb"(?:\\\n)*(?:[ \t\n](?:\\\n)*)+|")
_BARE_WORD = re.compile(rb" ([\w./:,@%+-]+)")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_DELIMITER = re.compile(r"""(\w+)|\\(\w+)|'([\w .-]+)'|"([\w .-]+)["]""")

_GROUPS = {"program", "list", "pipeline", "redirected_statement", "subshell", "compound_statement"}
_GROUPS |= {"negated_command", "command", "file_redirect", "herestring_redirect", "heredoc_redirect"}
_OPERATORS = {"&&", "||", "|", "|&", ";", "&", "(", ")", "{", "}", "!"}
_REDIRECTIONS = {">", ">>", ">|", "&>", "&>>", ">&", "<", "<&", "<<<"}
#: The tokens that may follow a word with no blank between.
_WORD_ENDS = (_OPERATORS - {"(", "{", "}", "!"}) | _REDIRECTIONS | {"<<", "<<-"}
_WORDS = {"command_name", "word", "number", "string", "raw_string", "concatenation", "brace_expression"}
_WORDS |= {"variable_assignment", "$", "==", "=~", "simple_expansion", "expansion", "command_substitution"}
_CONSTRUCTS = {
    "for_statement": "a loop",
    "while_statement": "a loop",
    "if_statement": "an `if`",
    "case_statement": "a `case`",
    "function_definition": "a function",
}


@define
class Command:
    """A simple command. One that has only redirections stands for those of the group before it."""

    #: The operators between the command before and this one. A line break counts as `;`.
    operators: list[str] = field(factory=list)
    #: The leading assignments, as in `NAME=value program`.
    assignments: list[Word] = field(factory=list)
    words: list[Word] = field(factory=list)
    #: The files that its redirections open.
    reads: list[Word] = field(factory=list)
    writes: list[Word] = field(factory=list)

    def __bool__(self) -> bool:
        return bool(self.words or self.assignments or self.reads or self.writes)


@define
class Line:
    commands: list[Command] = field(factory=list)
    #: Why the line may run more than `commands`, or other words than they have, as a clause about it.
    doubt: str | None = None


def from_arguments(argv: Sequence[str]) -> Line:
    return _unwrapped(Line([Command(words=[Word(text) for text in argv])]))


def parse(text: str) -> Line:
    if len(text) > LONGEST_LINE:
        return Line(doubt=f"it is longer than {LONGEST_LINE:,} characters")
    if _CONTROLS.search(text):
        return Line(doubt="it has a control character")
    source = text.encode(errors="replace")
    if (root := _syntax_tree(source)) is None:
        return Line(doubt="it is too complex to parse")
    return _unwrapped(_Reader(source).read(root))


@cache
def _grammar() -> "Language":
    import tree_sitter
    import tree_sitter_bash

    return tree_sitter.Language(tree_sitter_bash.language())


def _syntax_tree(source: bytes) -> "Node | None":
    import tree_sitter

    reads = itertools.count()

    def read(offset: int, _: object) -> bytes:
        return source[offset : offset + _READ_BYTES] if next(reads) < _MOST_READS else b""

    root = tree_sitter.Parser(_grammar()).parse(read).root_node
    return root if next(reads) < _MOST_READS else None


def _unwrapped(line: Line) -> Line:
    """Replace `bash -lc SCRIPT`, which some agents ask about, with the script, since rules apply to that."""
    match line:
        case Line([Command([], [], [shell, Word("-c" | "-lc"), Word(script, False)], [], [])], None):
            if _SHELL.fullmatch(shell.text):
                return Line(doubt="its shell has options") if script.startswith(("-", "+")) else parse(script)
    return line


class _Reader:
    """Takes the tokens of a syntax tree in the order of the text, which is the order in which they act."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._line = Line()
        self._command = Command()
        self._position = self._depth = 0
        #: The redirection whose target is the next word.
        self._redirection: str | None = None
        #: The here-document whose body begins on the next line: its delimiter, and whether that is quoted.
        self._here: tuple[str, bool] | None = None
        self._strips_tabs = self._after_word = False

    def read(self, root: "Node") -> Line:
        if root.has_error:
            self._doubt("it is not valid shell syntax")
        stack = [root]
        while stack and len(self._line.commands) <= MOST_COMMANDS:
            if (kind := (node := stack.pop()).type) in _GROUPS:
                stack += node.children[::-1]
            elif kind != "heredoc_body" and not (kind in _WORDS and self._bare_word(node)):
                self._token(node, kind)
        self._skip_to(len(self._source))
        self._operator(";")
        if len(self._line.commands) > MOST_COMMANDS:
            self._line.doubt = f"it has more than {MOST_COMMANDS:,} commands"
        elif self._here or not self._line.commands:
            self._doubt("it is not a whole command")
        return self._line

    def _doubt(self, why: str) -> None:
        self._line.doubt = self._line.doubt or why

    def _unclear(self, start: int) -> None:
        self._doubt(f"it is unclear at `{clip(self._source[start : start + 40].decode(errors='ignore'))}`")

    def _skip_to(self, start: int) -> bool:
        """Pass the gap before a token. Returns whether there is one."""
        if (gap := self._source[self._position : start]) in (b" ", b""):
            return bool(gap)
        if not _GAP.fullmatch(gap):
            self._unclear(self._position)
        if b"\n" in gap.replace(b"\\\n", b""):
            if self._here:
                self._unclear(start)  # To a shell, this token is part of the here-document.
            # A line break after an operator only continues the line.
            if self._command or self._command.operators[-1:] in ([")"], ["}"]):
                self._operator(";")
        return True

    def _bare_word(self, node: "Node") -> bool:
        """Fast path: most tokens are a word that needs no quotes, after one space."""
        match = _BARE_WORD.match(self._source, self._position)
        if not match or self._redirection or match.span(1) != node.byte_range:
            return False
        self._command.words.append(Word(match[1].decode()))
        self._position, self._after_word = match.end(), True
        return True

    def _token(self, node: "Node", kind: str) -> None:
        start, end = node.byte_range
        if kind == "heredoc_end":
            self._here_document(end)
            return
        apart, text = self._skip_to(start), self._source[start:end].decode(errors="replace")
        joined, self._after_word = self._after_word and not apart, kind in _WORDS or kind == "heredoc_start"
        self._position = end
        if joined and kind not in _WORD_ENDS:
            self._unclear(start)
        if kind in _WORDS:
            self._word(text, start)
        elif kind in _OPERATORS:
            if kind in "{!" and self._source[end : end + 1] not in b" \t\n":
                self._unclear(start)
            self._operator(kind)
        elif kind in _REDIRECTIONS:
            self._redirection = kind
        elif kind in ("<<", "<<-"):
            self._strips_tabs = kind == "<<-"
        elif kind == "heredoc_start" and not self._here and (match := _DELIMITER.fullmatch(text)):
            self._here = match[match.lastindex or 0], not match[1]
        elif kind == "file_descriptor" and text.isdecimal():
            pass
        elif kind not in ("comment", ">&-", "<&-"):
            self._doubt(f"it has {_CONSTRUCTS.get(kind) or f'`{clip(text, 40)}`'}")
            self._word(text, start)

    def _word(self, source: str, start: int) -> None:
        if (word := read_word(source)) is None:
            if "$" in source or "`" in source:
                self._doubt(f"it has a substitution or a variable: {clip(source, 60)}")
            self._unclear(start)
            word = Word(source, expands=True)
        elif source.startswith("#"):
            self._unclear(start)
        command, redirection, self._redirection = self._command, self._redirection, None
        if redirection is None:
            leading = not command.words and _ASSIGNMENT.match(source)
            (command.assignments if leading else command.words).append(word)
        elif redirection != "<<<" and not (redirection[-1] == "&" and re.fullmatch("[0-9]+|-", source)):
            (command.reads if redirection[0] == "<" else command.writes).append(word)

    def _operator(self, operator: str) -> None:
        self._depth += (operator in "({") - (operator in ")}")
        if self._depth > DEEPEST_NESTING:
            self._doubt(f"it is nested more than {DEEPEST_NESTING} deep")
        if self._redirection:
            self._unclear(self._position)
        if self._command:
            self._line.commands.append(self._command)
            self._command = Command()
        self._command.operators.append(operator)

    def _here_document(self, end: int) -> None:
        """Check that a shell would end the body where the grammar does, and expand nothing in it."""
        text = self._source[self._position : end].decode(errors="replace")
        rest, *lines = (line.lstrip("\t") if self._strips_tabs else line for line in text.split("\n"))
        delimiter, quoted = self._here or ("", False)
        ended = lines[-1:] == [delimiter] and self._source[end : end + 1] in (b"", b"\n")
        if rest.strip(" \t") or not ended or delimiter in lines[:-1]:
            self._doubt("the end of its here-document is unclear")
        elif not quoted and re.search(r"[$`\\]", text):
            self._doubt("its here-document may have a substitution, since the delimiter is not quoted")
        self._here, self._position, self._after_word = None, end, False
