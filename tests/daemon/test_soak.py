import pytest

from soak.soak import soak


@pytest.mark.slow
def test_short_soak(tmp_path):
    totals, _ = soak(tmp_path, seed=1, sessions=5, kills=5, calms=2, seconds=0.6)
    assert totals["daemon SIGKILL"] == 5 and totals["completed"] >= 10
