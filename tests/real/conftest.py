import pytest

from support import rig as rigs
from support import warm
from support.recipes import INSTALLS, RECIPES, is_ready

BUILT_IN = "openai"

warm.enabled = False  # These tests check that no process at all outlives them.


def pytest_addoption(parser):
    parser.addoption(
        "--agents", default="", help="the real agents to test, with spaces between; all by default"
    )
    parser.addoption("--sandbox", action="store_true", help="run the rig's sessions in a sandbox")
    parser.addoption("--half", type=int, choices=[1, 2], help="run only every other test")


def pytest_configure(config):
    rigs.Rig.sandboxed = config.getoption("--sandbox")
    config.addinivalue_line("markers", "agents(*names): runs once for each of these")
    config.addinivalue_line("markers", "needs(*names): also needs these")


def _chosen(config):
    names = config.getoption("--agents").split()
    if unknown := set(names) - set(RECIPES):
        raise pytest.UsageError(
            f"There is no agent called {unknown.pop()}. Choose among: {', '.join(RECIPES)}"
        )
    return {*(names or RECIPES), BUILT_IN}


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("agents")
        names = marker.args if marker else RECIPES
        metafunc.parametrize("name", [pytest.param(name, marks=pytest.mark.needs(name)) for name in names])


def pytest_collection_modifyitems(config, items):
    chosen = _chosen(config)
    kept = [item for item in items if all(set(mark.args) <= chosen for mark in item.iter_markers("needs"))]
    if half := config.getoption("--half"):
        kept = kept[half - 1 :: 2]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept


@pytest.fixture(scope="session", autouse=True)
def agents(pytestconfig):
    """The folder of pinned installs."""
    if not is_ready(_chosen(pytestconfig) - {BUILT_IN}):
        pytest.exit("Run these with `make test-real`, which installs the agents and cuts off the network.", 1)
    return INSTALLS


@pytest.fixture
def rig(tmp_path, name):
    with rigs.rig(tmp_path, name) as running:
        yield running
