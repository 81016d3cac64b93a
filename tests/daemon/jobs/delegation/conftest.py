import json

import pytest

from support.daemon import Daemon

CONFIG = f"""
[providers.spare]
command = {json.dumps(Daemon.SCRIPTED)}
[providers.absent]
command = "no-such-agent"
[delegation]
max_children = 2
[[rules]]
action = "deny"
command = "git push *"
"""


@pytest.fixture(scope="package")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("delegation"), CONFIG) as running:
        yield running
