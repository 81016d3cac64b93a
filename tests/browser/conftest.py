import pytest
from browser.stage import Console, SteadyDaemon, chromium

from support.worktrees import new_repository


@pytest.fixture(scope="session")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def daemon(tmp_path, request):
    """Parametrize it indirectly to change its supervision."""
    with SteadyDaemon(tmp_path, **getattr(request, "param", {})) as running:
        yield running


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
