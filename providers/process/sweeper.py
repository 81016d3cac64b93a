"""What the watcher turns into when the daemon dies: it kills every tree of that daemon's run."""

import sys

from .census import Census
from .hunt import Hunt


def main(variable: str, pattern: str, first_brand: str, end_brand: str, grace: str, *leaders: str) -> int:
    hunt = Hunt(Census(variable), pattern, range(int(first_brand), int(end_brand)))
    for pid in leaders:
        # A leader that still lives is found by its marker, so only the session's id is needed.
        hunt.add_leader(int(pid), None)
    return 1 if hunt.kill(float(grace)) else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
