import json

import pytest

from support.daemon import Daemon

CONFIG = f"""
[providers.spare]
command = {json.dumps(Daemon.SCRIPTED)}
[providers.absent]
command = "no-such-agent"
[providers.costless]
kind = "model"
api = "openai"
base_url = "http://127.0.0.1:9/v1"
model = "never-asked"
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
