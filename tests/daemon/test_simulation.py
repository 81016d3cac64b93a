"""Seeded runs of the whole daemon. `make simulate` runs many more."""

import os
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from support.simulation import SCRATCH, simulate

FIRST, LAST = map(int, os.environ.get("SEEDS", "1-4").split("-"))
BATCHES = [range(start, min(start + 50, LAST + 1)) for start in range(FIRST, LAST + 1, 50)]


@pytest.mark.parametrize("seeds", BATCHES, ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}")
def test_guarantees_hold(seeds):
    totals = Counter()
    for seed in seeds:
        with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
            totals += simulate(Path(folder), seed)
    print(dict(totals))
    if len(seeds) == 50:
        assert {
            "completed",
            "cancelled",
            "forced",
            "failed",
            "interrupted",
            "survived",
            "resumed",
            "rebuilt",
            "effects",
            *("steered", "unsteered", "steer_unread", "steer_unconfirmed"),
            *("job done", "job exhausted", "job failed", "job cancelled", "job.paused", "handed_over"),
            *("job needs_review", "job landed", "repair", "followed", "dependency_failed"),
            *("result by wait", "result by prompt", "if completed"),
        } <= set(totals)


def test_seed_repeats_exactly(tmp_path):
    journals = []
    for name in "ab":
        (tmp_path / name).mkdir()
        simulate(tmp_path / name, 7)
        with closing(sqlite3.connect(tmp_path / name / "journal.db")) as database:
            journals.append([line for line in database.iterdump() if "log_names" not in line])
    assert journals[0] == journals[1]
