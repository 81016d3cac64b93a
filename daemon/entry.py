"""The `turnkeeper` program."""

import sys


def main() -> None:
    # Every command with `--host` waits for this one, so it skips the command line's imports if it can.
    if sys.argv[1:] in (["daemon", "stdio"], ["daemon", "stdio", "--no-start"]):
        from .stdio import join

        if join():
            return
    from . import cli

    cli.main()
