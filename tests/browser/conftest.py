import pytest
from browser.stage import Console, SteadyDaemon, chromium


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
def console(browser, daemon):
    opened = Console(browser, daemon)
    yield opened
    opened.context.close()
    # Every test is also a test of these.
    assert not opened.faults
