import gc
import signal
import sys

import pytest

# A shell's background job ignores this, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("support")

from support import warm  # noqa: E402
from support.daemon import Daemon  # noqa: E402
from turnkeeper.protocol import platform  # noqa: E402
from turnkeeper.protocol.platform.linux import Linux  # noqa: E402
from turnkeeper.protocol.platform.portable import Portable  # noqa: E402

warm.enabled = sys.platform == "linux"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the tests last for the whole run, so the garbage collector need never scan them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    """Its grace window is so long that a cancel is never forced by a slow machine."""
    with Daemon(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def daemon(shared_daemon):
    with shared_daemon.borrowed():
        yield shared_daemon


@pytest.fixture(params=[Linux, Portable], ids=["linux", "portable"])
def each_platform(request, monkeypatch):
    """Runs the test on each implementation, in this process and in the daemons that the test starts."""
    monkeypatch.setattr(platform, "current", request.param())
    monkeypatch.delenv("TURNKEEPER_PLATFORM", raising=False)
    if request.param is Portable:  # A daemon that has this variable cannot be a warm start.
        monkeypatch.setenv("TURNKEEPER_PLATFORM", "portable")


@pytest.fixture
def cold_starts(monkeypatch):
    """The test's own daemons and commands are not forks, so each holder is its daemon's child."""
    monkeypatch.setattr(warm, "enabled", False)


@pytest.fixture
def own_daemon(tmp_path):
    """For a test to kill or restart. It forces a cancel almost at once."""
    with Daemon(tmp_path, cancel_grace=0.2) as running:
        yield running
