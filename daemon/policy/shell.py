"""Finds the simple commands in a shell line, with tree-sitter's grammar of bash.

That grammar is made for editors, and forgives what a shell would read differently. So it is trusted only for
the structure. Each word, each gap between two tokens and the place of each here-document is checked again.
Whatever is not certain becomes the line's `doubt`.
"""

import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from attrs import define, field

from ...protocol.text import clip
from . import here_documents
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
_LINE_BREAK = re.compile(rb"(?<!\\)\n")

_GROUPS = {"program", "list", "pipeline", "redirected_statement", "subshell", "compound_statement"}
_GROUPS |= {"negated_command", "command", "file_redirect", "herestring_redirect"}
_OPERATORS = {"&&", "||", "|", "|&", ";", "&", "(", ")", "{", "}", "!"}
_REDIRECTIONS = {">", ">>", ">|", "&>", "&>>", ">&", "<", "<&", "<<<"}
#: The tokens that may follow a word with no blank between.
_WORD_ENDS = (_OPERATORS - {"(", "{", "}", "!"}) | _REDIRECTIONS
_WORDS = {"command_name", "word", "number", "string", "raw_string", "concatenation", "brace_expression"}
_WORDS |= {"variable_assignment", "$", "==", "=~", "simple_expansion", "expansion", "command_substitution"}
_CONSTRUCTS = {
    "for_statement": "a loop",
    "while_statement": "a loop",
    "if_statement": "an `if`",
    "case_statement": "a `case`",
    "function_definition": "a function",
    "heredoc_redirect": "a here-document whose end is unclear",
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
    #: The text of its here-documents and here-strings.
    inputs: list[str] = field(factory=list)

    def __bool__(self) -> bool:
        return bool(self.words or self.assignments or self.reads or self.writes or self.inputs)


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
    source, documents = here_documents.take_out(text.encode(errors="replace"))
    if (root := _syntax_tree(source)) is None:
        return Line(doubt="it is too complex to parse")
    return _unwrapped(_Reader(source, documents).read(root))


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
        case Line([Command([], [], [shell, Word("-c" | "-lc"), Word(script, False)], [], [], [])], None):
            if _SHELL.fullmatch(shell.text):
                return Line(doubt="its shell has options") if script.startswith(("-", "+")) else parse(script)
    return line


def _reopens_a_file(commands: Sequence[Command]) -> bool:
    """On Linux, `<file >/dev/stdin` opens the file again, for writing."""
    return any(word.text != "/dev/null" for command in commands for word in command.reads) and any(
        word.text.startswith("/dev/std") for command in commands for word in command.writes
    )


class _Reader:
    """Takes the tokens of a syntax tree in the order of the text, which is the order in which they act."""

    def __init__(self, source: bytes, documents: dict[int, here_documents.HereDocument]) -> None:
        self._source = source
        #: The here-documents whose redirections are yet to come.
        self._documents = documents
        self._line = Line()
        self._command = Command()
        self._position = self._depth = 0
        #: The redirection whose target is the next word.
        self._redirection: str | None = None
        #: The here-document whose body must follow the next line break.
        self._here: here_documents.HereDocument | None = None
        #: How many words the command had at its `&>`, if it has one.
        self._words_before_both: int | None = None
        self._after_word = False

    def read(self, root: "Node") -> Line:
        if root.has_error:
            self._doubt("it is not valid shell syntax")
        stack = [root]
        while stack and len(self._line.commands) <= MOST_COMMANDS:
            if (kind := (node := stack.pop()).type) in _GROUPS:
                stack += node.children[::-1]
            elif not (kind in _WORDS and self._bare_word(node)):
                self._token(node, kind)
        self._skip_to(len(self._source))
        self._operator(";")
        if len(self._line.commands) > MOST_COMMANDS:
            self._line.doubt = f"it has more than {MOST_COMMANDS:,} commands"
        elif self._here or self._documents:
            self._doubt("it has a here-document whose place is unclear")
        elif not self._line.commands:
            self._doubt("it is not a whole command")
        elif _reopens_a_file(self._line.commands):
            self._doubt("it may write to a file that it reads, through a name such as /dev/stdout")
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
        if line_break := _LINE_BREAK.search(gap):
            if self._here and self._here.line_break == self._position + line_break.start():
                self._here = None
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
        apart, text = self._skip_to(start), self._source[start:end].decode(errors="replace")
        joined, self._after_word = self._after_word and not apart, kind in _WORDS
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
            if kind.startswith("&") and self._words_before_both is None:
                self._words_before_both = len(self._command.words)
            if kind == "<" and not self._here and start in self._documents:
                self._here_document(self._documents.pop(start))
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
        elif source.startswith("#") or (self._redirection and source.startswith("!")):  # zsh has `>!`.
            self._unclear(start)
        command, redirection, self._redirection = self._command, self._redirection, None
        if redirection is None:
            leading = not command.words and _ASSIGNMENT.match(source)
            (command.assignments if leading else command.words).append(word)
        elif redirection == "<<<":
            command.inputs.append(word.text)
        elif not (redirection[-1] == "&" and re.fullmatch("[0-9]+|-", source)):
            (command.reads if redirection[0] == "<" else command.writes).append(word)

    def _operator(self, operator: str) -> None:
        self._depth += (operator in "({") - (operator in ")}")
        if self._depth > DEEPEST_NESTING:
            self._doubt(f"it is nested more than {DEEPEST_NESTING} deep")
        if self._redirection:
            self._unclear(self._position)
        words, before, self._words_before_both = self._command.words, self._words_before_both, None
        if before is not None and words and (len(words) > before or words[0].text == "cd"):
            self._doubt("some shells read its `&>` as `&` and then `>`")
        if self._command:
            self._line.commands.append(self._command)
            self._command = Command()
        self._command.operators.append(operator)

    def _here_document(self, document: here_documents.HereDocument) -> None:
        self._here = document
        self._command.inputs.append(document.body)
        if document.expands:
            self._doubt("its here-document may have a substitution, since the delimiter is not quoted")
