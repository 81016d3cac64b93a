import signal

import pytest

# A shell's background job ignores this, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
pytest.register_assert_rewrite("support")

from support.daemon import Daemon  # noqa: E402


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """Shared. Its grace window is so long that a cancel is never forced by a slow machine."""
    with Daemon(tmp_path_factory.mktemp("shared")) as running:
        yield running


@pytest.fixture
def own_daemon(tmp_path):
    """For a test to kill or restart. It forces a cancel almost at once."""
    with Daemon(tmp_path, cancel_grace=0.2) as running:
        yield running
