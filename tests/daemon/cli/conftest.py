import json
from contextlib import ExitStack, suppress

import psutil
import pytest

from support.daemon import Daemon, alive, until
from support.terminal import Terminal


@pytest.fixture
def project(daemon):
    return daemon.project()


@pytest.fixture
def terminal(daemon):
    """Runs a command on a terminal of its own."""
    with ExitStack() as stack:
        yield lambda *argv, on=daemon, **options: stack.enter_context(Terminal(on, *argv, **options))


@pytest.fixture
def unstarted(tmp_path):
    """A home with no daemon. One that a command starts there is stopped afterwards."""
    daemon = Daemon(tmp_path)
    yield daemon
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        pid = json.loads((daemon.home / "daemon.json").read_text())["pid"]
        psutil.Process(pid).terminate()
        until(lambda: not alive(pid))
