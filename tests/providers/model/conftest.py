import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support.built_in import Rig
from support.daemon import AGENT, alive, until


@pytest.fixture(params=["anthropic", "openai", "responses"])
def api(request):
    return request.param


@pytest.fixture
def rig(tmp_path, api):
    with Rig(tmp_path, api) as made:
        yield made


@pytest.fixture(scope="session")
def http_mcp_server(tmp_path_factory):
    """A context manager that runs a new `mcp_server.py` with the given options, and gives its port."""

    @contextmanager
    def serving(*options):
        print(json.dumps(options), file=parent.stdin, flush=True)
        pid, port = map(int, parent.stdout.readline().split())
        try:
            yield port
        finally:
            os.kill(pid, signal.SIGKILL)
            until(lambda: not alive(pid))

    argv, pipe = [sys.executable, AGENT.with_name("mcp_server.py"), "--fork"], subprocess.PIPE
    env = {"HOME": str(tmp_path_factory.mktemp("mcp"))}
    with subprocess.Popen(argv, env=env, stdin=pipe, stdout=pipe, text=True) as parent:
        yield serving
