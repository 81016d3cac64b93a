"""Times each of `rows.py`'s commands and methods, on a small home and on a large one. The worst come first.

interfaces.py --keep FOLDER --on wide --rounds 1 land 'session.un*'
"""

import argparse
import signal
import sys
import tempfile
import time
from collections import defaultdict
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import median

from bench.homes import SUBJECTS, opened
from bench.rows import LAST, ROWS, is_method


class Timed:
    """Calls a row's method or runs its command. Only a method takes `params`, and only a command `words`."""

    def __init__(self, subject, row):
        self.subject, self.name, self.times = subject, row.partition(",")[0], []
        self.is_method = is_method(self.name)

    def during(self, function, /, *arguments, **options):
        began = time.monotonic()
        result = function(*arguments, **options)
        self.times.append(1000 * (time.monotonic() - began))
        return result

    def __call__(self, *words, **params):
        if self.is_method:
            return self.during(self.subject.line.call, self.name, **params)
        return self.during(self.subject.cli, *self.name.split(), *words)

    def on(self, id, *words, **params):
        return self(id, *words, sessionId=id, **params)


def measure(subject, row, rounds):
    timed = Timed(subject, row)
    if row in LAST:
        subject.build_crowd()
        subject.build()
    for _ in range(1 if row in LAST else rounds):
        ROWS[row](subject, timed)
        if subject.named(subject.name):
            subject.settle()
        subject.remove_leftovers()
    return median(timed.times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="the rows to time, with shell wildcards")
    parser.add_argument("--skip", action="append", default=[], help="rows to leave out, likewise")
    parser.add_argument("--on", action="append", choices=SUBJECTS, help="the subjects; by default all")
    parser.add_argument("--rounds", type=int, default=3, help="0 only builds the homes")
    parser.add_argument("--keep", type=Path, help="build the homes in this folder, or use those that it has")
    given = parser.parse_args()

    def matching(patterns):
        return {row for row in ROWS if any(fnmatchcase(row, pattern) for pattern in patterns)}

    if not (wanted := matching(given.patterns) - matching(given.skip)):
        parser.error(f"no row matches. They are: {'; '.join(ROWS)}")
    subjects, table = given.on or list(SUBJECTS), defaultdict(dict)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the daemon is stopped.
    with tempfile.TemporaryDirectory() as folder:
        for name in subjects:
            with opened((given.keep or Path(folder)).absolute(), name) as subject:
                subject.remove_leftovers()
                subject.build_crowd()
                subject.build()
                for row in (row for row in ROWS if row in wanted and given.rounds):
                    table[row][name] = measure(subject, row, given.rounds)
                    print(f"{name}: {row}: {table[row][name]:.0f} ms", file=sys.stderr)
    print(f"{'Milliseconds':48}" + "".join(f"{name:>10}" for name in subjects))
    for row, times in sorted(table.items(), key=lambda item: -max(item[1].values())):
        print(f"{row:48}" + "".join(f"{times[name]:10.1f}" for name in subjects))


if __name__ == "__main__":
    main()
