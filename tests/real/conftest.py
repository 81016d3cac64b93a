from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def agents():
    """The folder of pinned installs. Real agents never run where there is a network."""
    folder = Path(__file__).parents[2] / ".agents"
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or not (folder / "installed.json").exists():
        pytest.exit("Run these with `make test-real`, which installs the agents and cuts off the network.", 1)
    return folder
