import tempfile
from pathlib import Path

import pytest

from support import sandboxes


@pytest.fixture
def yard(daemon):
    return sandboxes.Yard(daemon, Path(tempfile.mkdtemp(dir=daemon.folder)))


@pytest.fixture
def own_yard(tmp_path):
    """For a test that restarts or configures the daemon, or needs its files to be directly in HOME."""
    with sandboxes.yard(tmp_path) as running:
        yield running
