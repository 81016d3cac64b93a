import json

import pytest

from support.daemon import Daemon

CONFIG = f"""
[providers.spare]
command = {json.dumps(Daemon.SCRIPTED)}
[providers.absent]
command = "no-such-agent"
[jobs]
limit_retry = 0.1
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("jobs"), CONFIG) as running:
        yield running


@pytest.fixture
def own_daemon(tmp_path):
    with Daemon(tmp_path, CONFIG) as running:
        yield running


@pytest.fixture(autouse=True)
def _no_limit_from_an_earlier_test(request):
    """A limit holds for every job of a shared daemon, until a turn completes."""
    if "daemon" in request.fixturenames:
        daemon = request.getfixturevalue("daemon")
        for plan in daemon.connect().call("usage.get")["plans"]:
            if plan["limitedUntil"]:
                daemon.session(provider=plan["provider"]).run(["say", "It is over."])
