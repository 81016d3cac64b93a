"""How soon a child's result reaches a parent that waits, and what a bridge costs."""

import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from support.daemon import Daemon
from support.delegating import parent_in_turn

ROUNDS = 30


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder)) as daemon,
        parent_in_turn(daemon) as (parent, tools),
    ):
        delays = []
        for _ in range(ROUNDS):
            # The child's last act is to say what time it is.
            tools.spawn([["sleep", 0.2], ["shell", "date +%s.%N"]])
            ((_, said),) = tools.wait()
            delays.append(1000 * (time.time() - float(said)))
        memory = psutil.Process(tools.process.pid).memory_info().rss / 1e6
        parent.cancel(parent.turn)
    print(f"A child's last word to its parent: median {median(delays):.1f} ms, most {max(delays):.1f}")
    print(f"A bridge's resident memory after {ROUNDS} results: {memory:.1f} MB")


if __name__ == "__main__":
    main()
