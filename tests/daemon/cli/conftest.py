import json
from contextlib import suppress

import psutil
import pytest

from support.daemon import Daemon, alive, until


@pytest.fixture
def project(daemon):
    return daemon.project()


@pytest.fixture
def unstarted(tmp_path):
    """A home with no daemon. One that a command starts there is stopped afterwards."""
    daemon = Daemon(tmp_path)
    yield daemon
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        pid = json.loads((daemon.home / "daemon.json").read_text())["pid"]
        psutil.Process(pid).terminate()
        until(lambda: not alive(pid))
