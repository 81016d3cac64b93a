import os
import subprocess
import sys

import psutil

from support.daemon import PATIENCE

CONNECT = """
from turnkeeper.daemon.cli.connect.autostart import Home, Target, start_daemon
from turnkeeper.protocol.methods import DaemonInfo
print(start_daemon(Home.find()), Target().connect().call(DaemonInfo())["pid"])
"""


def connect(daemon, env=None, **options):
    pipe = subprocess.PIPE
    env = daemon.env | (env or {})
    return subprocess.Popen(
        [sys.executable, "-c", CONNECT], env=env, stdin=pipe, stdout=pipe, stderr=pipe, text=True, **options
    )


def test_ten_racing_commands_start_one_daemon(unstarted):
    racers = [connect(unstarted) for _ in range(10)]
    started, pids = zip(*(racer.communicate(timeout=PATIENCE)[0].split() for racer in racers), strict=True)
    assert started.count("True") == 1 and len(set(pids)) == 1


def test_daemon_keeps_nothing_of_its_caller(unstarted):
    reader, writer = os.pipe()
    env = {"TURNKEEPER_HOME": "home", "TMUX": "1", "NOTIFY_SOCKET": "@theirs"}
    caller = connect(unstarted, env, cwd=unstarted.folder, pass_fds=[writer])
    os.close(writer)
    daemon = psutil.Process(int(caller.communicate(timeout=PATIENCE)[0].split()[1]))
    with os.fdopen(reader) as pipe:
        assert pipe.read() == ""
    assert (daemon.cwd(), daemon.terminal()) == ("/", None)
    assert os.getsid(daemon.pid) not in (os.getsid(0), caller.pid)
    assert not {"TMUX", "NOTIFY_SOCKET"} & daemon.environ().keys()
    assert (unstarted.home / "control.sock").exists()


def test_daemon_that_cannot_start_says_why(unstarted):
    (unstarted.home / "config.toml").write_text("[sever]")
    assert "did you mean `server`" in connect(unstarted).communicate(timeout=PATIENCE)[1]
