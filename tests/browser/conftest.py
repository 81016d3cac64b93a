import pytest
from browser.stage import Console, SteadyDaemon, chromium

from support.worktrees import new_repository


def pytest_configure(config):
    config.addinivalue_line("markers", "own_daemon(**supervision): the test's daemon is not shared")


@pytest.fixture(scope="session")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    with SteadyDaemon(tmp_path_factory.mktemp("daemon")) as running:
        yield running


@pytest.fixture
def daemon(tmp_path, request):
    """A daemon with no session and no browser. Starting one takes as long as most tests, so they share it."""
    if own := request.node.get_closest_marker("own_daemon"):
        with SteadyDaemon(tmp_path, **own.kwargs) as running:
            yield running
    else:
        yield (shared := request.getfixturevalue("shared_daemon"))
        shared.reset()


@pytest.fixture
def repository(tmp_path):
    repository = new_repository(tmp_path / "repository")
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    (repository.path / ".git/info/exclude").write_text("scripts.json\n")
    return repository


@pytest.fixture
def console(browser, daemon):
    opened = Console(browser, daemon)
    yield opened
    opened.context.close()
    # Every test is also a test of these.
    assert not opened.faults
