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
