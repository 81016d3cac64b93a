"""The command lines that run `turnkeeper` again."""

import os
import shlex
import sys
from pathlib import Path


def as_module() -> tuple[str, ...]:
    """The command line that runs `turnkeeper` with this Python."""
    from ...providers.config.command import python_module  # Most commands never need it.

    return python_module("turnkeeper.daemon.entry")


def as_invoked() -> tuple[str, ...]:
    """The command line that runs `turnkeeper` again, from any directory and with any PATH."""
    script = Path(sys.argv[0]).absolute()
    return (str(script),) if script.name == "turnkeeper" and os.access(script, os.X_OK) else as_module()


def as_typed() -> str:
    """What a person should type to run `turnkeeper` again."""
    import shutil

    return "turnkeeper" if (words := as_invoked()) == (shutil.which("turnkeeper"),) else shlex.join(words)
