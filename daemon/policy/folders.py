"""Works out where each command of a line runs, from the `cd` commands before it."""

from ...protocol.fast_frozen import fast_frozen
from ...protocol.text import clip
from . import paths
from .shell import Command, Line
from .words import Word

_MOST_FOLDERS = 16
#: After only these operators, a command runs only if an earlier `cd a &&` has succeeded.
_AFTER_SUCCESS = {"&&", "|", "|&", "(", "{"}
_MOVES = ("cd", "pushd", "popd")


@fast_frozen
class Placed:
    command: Command
    #: Every folder in which the command may run. There are several if a `cd` may have failed.
    folders: frozenset[str]
    #: For a `cd`: every folder to which it may lead.
    targets: frozenset[str] = frozenset()


def place(line: Line, start: str) -> tuple[list[Placed], str | None]:
    """Returns the commands with their folders, and why those may be wrong, if they may."""
    placed, doubt = list[Placed](), None
    here = seen = frozenset([start])
    loops = any("do" in command.operators for command in line.commands)
    for index, command in enumerate(line.commands):
        if not _AFTER_SUCCESS.issuperset(command.operators):
            here = seen
        if not command.words or command.words[0].text not in _MOVES:
            placed.append(Placed(command, here))
            continue
        match command.words:
            case [Word("cd"), Word(name, False)] if name[:1] not in "-+" and len(seen) < _MOST_FOLDERS:
                if loops and not name.startswith("/"):
                    doubt = doubt or f"a loop may repeat `cd {clip(name, 60)}`"
                # A shell resolves `link/..` by name, and the programs that it starts by the disk.
                named = paths.absolute([name], here)
                targets = frozenset(paths.as_written(named) | paths.real(named))
                placed.append(Placed(command, here, targets))
                following = [o for after in line.commands[index + 1 : index + 2] for o in after.operators[:1]]
                # After `a || cd b`, `a | cd b` or `! cd b`, what follows may run in the old folder.
                certain = following == ["&&"] and {"||", "|", "|&", "!"}.isdisjoint(command.operators)
                here, seen = targets if certain and targets else here | targets, seen | targets
            case words:
                shown = clip(" ".join(word.text for word in words), 60)
                doubt = doubt or f"it is unclear where `{shown}` leads"
                placed.append(Placed(command, seen))
    return placed, doubt
