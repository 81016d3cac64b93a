"""Recognizes a check that fails because a new tree lacks what git ignores. No I/O."""

import re
from collections.abc import Sequence

from ...protocol.text import listed

#: A shell's statuses for a command that is not executable, and for one that is not found.
CANNOT_RUN = (126, 127)
#: How shells, make, Python, Node, npm, Poetry and Bundler say that a program or a package is missing.
_MISSING = re.compile(
    r"command not found|: not found$|Error 127$|No module named|Cannot find (module|package)"
    r"|node_modules missing|Could not find gem",
    re.IGNORECASE | re.MULTILINE,
)
_ADVICE = (
    "A new worktree has none of the files that git ignores. If the check needs some, such as dependencies, "
    "install them with `setup` or list them in `copy`, under [worktrees] in config.toml."
)


def with_advice(message: str, status: int | None, output: str, ignored: Sequence[str] = ()) -> str:
    """The message about a failed check, with the remedy if the check seems to lack its dependencies.

    `ignored` has the files that are all that its tree lacked of the session's worktree.
    """
    if ignored:
        return f"{message} The session's worktree also has: {listed(sorted(ignored))}. {_ADVICE}"
    return f"{message.rstrip('.')}. {_ADVICE}" if status in CANNOT_RUN or _MISSING.search(output) else message
