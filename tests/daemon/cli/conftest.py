from contextlib import ExitStack, suppress

import psutil
import pytest

from support.daemon import Daemon, alive, until
from support.terminal import Terminal
from turnkeeper.daemon.system.home_lock import daemon_process
from turnkeeper.protocol.home import Home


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
    with suppress(psutil.NoSuchProcess):
        if process := daemon_process(Home.at(daemon.home)):
            process.terminate()
            until(lambda: not alive(process.pid))
