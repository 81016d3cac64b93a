"""Times `turnkeeper usage` over a year in which 10,000 sessions each worked for two hours."""

import random
import sqlite3
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from support.daemon import Daemon


def spending(sessions):
    choose, now = random.Random(0), time.time()
    for _ in range(sessions):
        start, folder = int(now - choose.random() * 365 * 86_400) // 900, f"/src/{choose.randrange(50)}"
        provider = choose.choice(["claude", "codex"])
        yield from ((900, (start + n) * 900, provider, folder, "USD", 9000, 900, 0.1, 1) for n in range(8))
        yield 86_400, start // 96 * 86_400, provider, folder, "USD", 72_000, 7200, 0.8, 8


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon:
        with closing(sqlite3.connect(daemon.home / "journal.db")) as journal, journal:
            journal.executemany("REPLACE INTO spending VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", spending(10_000))
        for line in ("ls", "usage", "usage --by day", "usage --by repository"):
            times = []
            for _ in range(7):
                began = time.monotonic()
                daemon.cli(*line.split()).check_returncode()
                times.append(time.monotonic() - began)
            print(f"{line}: {median(times):.2f} s")
