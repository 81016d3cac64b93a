"""Kills every tree of one run. The watcher executes this module when that holder or daemon dies."""

import sys

from .kill import TreeKiller
from .table import ProcessTable


def main(variable: str, pattern: str, first_mark: str, end_mark: str, grace: str, *leaders: str) -> int:
    killer = TreeKiller(ProcessTable(variable), pattern, range(int(first_mark), int(end_mark)))
    for pid in leaders:
        # A leader that still lives is found by its marker, so only the session's id is needed.
        killer.add_leader(int(pid))
    return 1 if killer.kill(float(grace)) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
