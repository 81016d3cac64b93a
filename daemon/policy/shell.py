"""Finds the simple commands in a shell line, with tree-sitter's grammar of bash.

That grammar is made for editors, and forgives what a shell would read differently. So it is trusted only for
the structure. Each word, each gap between two tokens and the place of each here-document is checked again.
Whatever is not certain becomes the line's `doubt`. The commands inside substitutions, loops and conditions
are listed with the rest.
"""

import itertools
import re
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from attrs import define, field

from ...protocol.text import clip
from . import here_documents
from .words import Word, read_with_variables, read_word

if TYPE_CHECKING:
    from tree_sitter import Language, Node

LONGEST_LINE, MOST_COMMANDS, DEEPEST_NESTING = 100_000, 1000, 32
#: On some malformed lines the parser reads the same text again and again. This bounds its time.
_MOST_READS, _READ_BYTES = 20_000, 256

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
_SHELL = re.compile(r"((/usr)?(/local)?/bin/|/opt/homebrew/bin/)?(ba|da|z)?sh")
#: What may stand between two tokens. After a blank, a backslash continues the line.
_GAP = re.compile(rb"(?:\\\n)*(?:[ \t\n](?:\\\n)*)+|")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=", re.ASCII)
_OPENING = re.compile(rb"[$<>]\(|`")
_CASE_PATTERNS = re.compile(rb"""\(?(?:[\w.*?/=:|\[\] -]|"[\w. -]*"|'[\w. -]*')+\)""")
_LINE_BREAK = re.compile(rb"(?<!\\)\n")

_GROUPS = {"program", "list", "pipeline", "redirected_statement", "subshell", "compound_statement"}
_GROUPS |= {"negated_command", "command", "file_redirect", "herestring_redirect"}
_GROUPS |= {"do_group", "elif_clause", "else_clause", "variable_assignments"}
_GROUPS |= {"unary_expression", "binary_expression"}
#: Groups whose commands can be listed, although they set variables or decide what runs. See `Line.dynamic`.
_DYNAMIC = {
    "for_statement": "a loop",
    "while_statement": "a loop",
    "if_statement": "an `if`",
    "case_statement": "a `case`",
    "test_command": "a test in brackets",
    "declaration_command": "a declaration of a variable",
    "unset_command": "an `unset`",
}
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_KEYWORDS = {"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"}
_OPERATORS = {"&&", "||", "|", "|&", ";", ";;", "&", "(", ")", "{", "}", "!"}
_REDIRECTIONS = {">", ">>", ">|", "&>", "&>>", ">&", "<", "<&", "<<<"}
#: The tokens that may follow a word with no blank between.
_WORD_ENDS = (_OPERATORS - {"(", "{", "}", "!"}) | _REDIRECTIONS
_WORDS = {"command_name", "word", "number", "string", "raw_string", "concatenation", "brace_expression"}
_WORDS |= {"variable_assignment", "$", "==", "=~", "simple_expansion", "expansion", "command_substitution"}
_WORDS |= {"process_substitution", "arithmetic_expansion", "ansi_c_string", "extglob_pattern", "regex"}
# The head of a `for` or a `case`, a declaration and a test are each read as a command.
_WORDS |= {"for", "case", "in", "export", "declare", "local", "readonly", "typeset", "unset", "variable_name"}
_BRACKETS = {"[", "]", "[[", "]]"}
_WORDS |= {*_BRACKETS, "test_operator", "=", "!="}
_CONSTRUCTS = {
    "c_style_for_statement": "an arithmetic loop",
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
    #: Its here-documents and here-strings.
    inputs: list[Word] = field(factory=list)

    def __bool__(self) -> bool:
        return bool(self.words or self.assignments or self.reads or self.writes or self.inputs)


@define
class Line:
    commands: list[Command] = field(factory=list)
    #: Why the line may run more than `commands`, or other words than they have, as a clause about it.
    doubt: str | None = None
    #: Why the words alone do not say what `commands` will do, as with a variable or a loop. Also a clause.
    dynamic: str | None = None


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
        case Line(
            [Command([], [], [shell, Word("-c" | "-lc"), Word(script, False)], [], [], [])], None, None
        ):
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
        #: How many substitutions are open.
        self._substitutions = 0

    def read(self, root: "Node") -> Line:
        if root.has_error:
            self._doubt("it is not valid shell syntax")
        self._read_all([root], len(self._source))
        if len(self._line.commands) > MOST_COMMANDS:
            self._line.doubt = f"it has more than {MOST_COMMANDS:,} commands"
        elif self._here or self._documents:
            self._doubt("it has a here-document whose place is unclear")
        elif not self._line.commands:
            self._doubt("it is not a whole command")
        elif _reopens_a_file(self._line.commands):
            self._doubt("it may write to a file that it reads, through a name such as /dev/stdout")
        return self._line

    def _read_all(self, nodes: Sequence["Node"], end: int) -> None:
        stack = list(reversed(nodes))
        while stack and len(self._line.commands) <= MOST_COMMANDS:
            if (kind := (node := stack.pop()).type) in _GROUPS:
                stack += node.children[::-1]
            elif kind in _DYNAMIC:
                self._dynamic(f"it has {_DYNAMIC[kind]}")
                stack += node.children[::-1]
            elif kind == "case_item":
                stack += self._after_patterns(node)[::-1]
            else:
                self._token(node, kind)
        self._skip_to(end)
        self._operator(";")

    def _after_patterns(self, item: "Node") -> list["Node"]:
        """Pass the patterns that begin an item of a `case`, and return the rest of the item."""
        self._skip_to(item.start_byte)
        patterns = _CASE_PATTERNS.match(self._source, item.start_byte)
        if not patterns or patterns.end() not in (child.end_byte for child in item.children):
            self._unclear(item.start_byte)
            return item.children
        self._operator(";")
        self._position, self._after_word = patterns.end(), False
        return [child for child in item.children if child.start_byte >= patterns.end()]

    def _substitution(self, node: "Node") -> None:
        """List the commands inside, ahead of the command that has the substitution."""
        opening, *inner, closing = node.children
        text = self._source[node.start_byte : node.end_byte]
        # Between backquotes, a shell removes backslashes before it parses, and quotes hide no backquote.
        backquoted = opening.type == "`" and (b"\\" in text or b"`" in text[1:-1] or b"#" in text)
        if backquoted or text.startswith(b"$((") or self._substitutions >= DEEPEST_NESTING:
            self._unclear(node.start_byte)
            return
        outer = self._command, self._redirection, self._here, self._words_before_both
        self._command = Command([*self._command.operators, "$("])
        self._redirection = self._here = self._words_before_both = None
        self._position, self._after_word = opening.end_byte, False
        self._substitutions += 1
        self._read_all(inner, closing.start_byte)
        self._substitutions -= 1
        if self._here:
            self._unclear(node.start_byte)
        self._command, self._redirection, self._here, self._words_before_both = outer

    def _without_substitutions(self, word: "Node") -> str:
        """Read the word's substitutions, and return its text with a variable in the place of each."""
        text, position, stack = b"", word.start_byte, [word]
        while stack:
            if (node := stack.pop()).type not in _SUBSTITUTIONS:
                stack += node.children[::-1]
            elif opening := _OPENING.search(self._source, node.start_byte, node.children[0].end_byte):
                text += self._source[position : opening.start()] + b"$_"
                position = node.end_byte
                self._substitution(node)
        self._position, self._after_word = word.end_byte, True
        return (text + self._source[position : word.end_byte]).decode(errors="replace")

    def _dynamic(self, why: str) -> None:
        self._line.dynamic = self._line.dynamic or why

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

    def _token(self, node: "Node", kind: str) -> None:
        start, end = node.byte_range
        apart, text = self._skip_to(start), self._source[start:end].decode(errors="replace")
        joined, self._after_word = self._after_word and not apart, kind in _WORDS
        self._position = end
        if joined and kind not in _WORD_ENDS:
            self._unclear(start)
        if kind in _BRACKETS or self._is_part_of_test(kind):
            self._command.words.append(Word(text))
        elif kind in _WORDS:
            self._word(text, node)
        elif kind in _KEYWORDS:
            if self._command or self._source[end : end + 1] not in b" \t\n;&|)<>`":
                self._unclear(start)
            self._operator(kind)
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
            self._word(text, node)

    def _is_part_of_test(self, operator: str) -> bool:
        if operator not in ("!", "&&", "||") or not (words := self._command.words):
            return False
        if operator == "!":
            return words[0].text in _BRACKETS
        return words[0].text == "[[" and not self._command.assignments and Word("]]") not in words

    def _word(self, source: str, node: "Node") -> None:
        if (word := read_word(source)) is None:
            word = read_with_variables(self._without_substitutions(node))
            if word is None:
                self._unclear(node.start_byte)
            self._dynamic(f"it has a substitution or a variable: {clip(source, 60)}")
            if word is None or word.unknown:
                word = Word(source, expands=True, unknown=True)
        if source.startswith("#") or (self._redirection and source.startswith("!")):  # zsh has `>!`.
            self._unclear(node.start_byte)
        command, redirection, self._redirection = self._command, self._redirection, None
        if redirection is None:
            leading = not command.words and _ASSIGNMENT.match(source)
            (command.assignments if leading else command.words).append(word)
        elif redirection == "<<<":
            command.inputs.append(word)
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
        self._command.inputs.append(Word(document.body, document.expands, document.expands))
        if document.expands:
            note = self._doubt if document.runs else self._dynamic
            note("its here-document may have a substitution, since the delimiter is not quoted")
        if document.may_end_early and self._substitutions:
            self._doubt(f"it has {_CONSTRUCTS['heredoc_redirect']}")
