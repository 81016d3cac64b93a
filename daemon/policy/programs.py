"""What well-known programs do with their arguments. That decides which variables can matter to a rule."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from .shell import Command, parse
from .words import Word

#: These do not run what they read.
TAKE_PLAIN_TEXT = ("cat", "tee", "git")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
#: These run a command that their arguments give.
_WRAPPERS = {
    *_SHELLS,
    *("eval", "exec", "command", "builtin", "trap", "alias", "time", "coproc", "xargs", "parallel", "watch"),
    *("sudo", "doas", "su", "env", "nice", "ionice", "nohup", "setsid", "stdbuf", "timeout", "busybox"),
}
#: These open no file that their arguments name.
_OPEN_NOTHING = {"echo", "printf", "export", "declare", "local", "readonly", "unset", "exit", "sleep", "case"}
_MESSAGE_OPTION = re.compile(r"-[aqsnv]*m|--message")
#: An option, a number or an assignment: what comes between a wrapper and its command.
_SETTING = re.compile(r"[-+\d]|\w+=")
_MOST_WRAPPED_WORDS = 100


def name_of(program: Word) -> str:
    return program.text.rpartition("/")[2]


def without_message(command: Command) -> list[Word]:
    """The command's assignments and words, but for a commit's message, which is neither run nor opened."""
    words = command.words
    if [word.text for word in words[:2]] not in (["git", "commit"], ["git", "tag"], ["git", "merge"]):
        return command.assignments + words

    def is_message(before: Word, word: Word) -> bool:
        one_word = not word.expands or word.text[0] == word.text[-1] == '"'
        return one_word and bool(_MESSAGE_OPTION.fullmatch(before.text))

    return [*command.assignments, words[0], *(b for a, b in pairwise(words) if not is_message(a, b))]


def possible_files(command: Command, piped: bool) -> list[Word]:
    """The words that may name a file. A value that is only stored or printed counts where it is used."""
    words = without_message(command)
    inert = len(command.assignments)
    if command.words and command.words[0].text in _OPEN_NOTHING and not piped:
        inert = len(words)
    return [Word(word.text) if word.unknown else word for word in words[:inert]] + words[inert:]


def unknown_comes_first(arguments: Sequence[Word]) -> bool:
    """Whether an unknown word may be the first operand, such as git's subcommand or a wrapper's command."""
    after_option = False
    for word in arguments:
        if word.unknown:
            return True
        if not (after_option or _SETTING.match(word.text)):
            return False
        after_option = word.text.startswith("-")
    return False


def with_unknown_words(command: Command) -> Iterator[list[Word]]:
    """The command's words if any is unknown, and then those of each command that it may wrap."""
    words = command.words
    last = max((index for index, word in enumerate(words) if word.unknown), default=-1)
    if last >= 0:
        starts = min(last, _MOST_WRAPPED_WORDS) if name_of(words[0]) in _WRAPPERS else 0
        yield from (words[start:] for start in range(max(starts, 1)))


def with_scripts(commands: Sequence[Command]) -> Iterator[Command]:
    """The commands, and those of each quoted script with a variable in it, as in `sh -c 'git $1'`."""
    for command in commands:
        yield command
        if command.words and (command.words[0].text == "eval" or _runs_a_shell(command.words)):
            for word in command.words[1:] + command.inputs:
                if not word.unknown and "$" in word.text:
                    yield from with_scripts(parse(word.text).commands)


def any_unknown(commands: Sequence[Command]) -> bool:
    """Whether the line may run a program whose name is not among its words."""
    unknown = any(word.unknown for command in commands for word in command.words + command.inputs)
    for command in commands:
        if not command.words:
            continue
        name = name_of(command.words[0])
        fed = "|" in command.operators or command.inputs or any(word.unknown for word in command.reads)
        if command.words[0].expands or (unknown and fed and _runs_a_shell(command.words)):
            return True
        for words in with_unknown_words(command) if name in _WRAPPERS else ():
            wrapper = name_of(words[0])
            if wrapper == "eval" or len(words) > _MOST_WRAPPED_WORDS:
                return True
            if wrapper in _WRAPPERS and unknown_comes_first(words[1:]):
                return True
    return False


def _runs_a_shell(words: Sequence[Word]) -> bool:
    return name_of(words[0]) in _WRAPPERS and not _SHELLS.isdisjoint(map(name_of, words))
