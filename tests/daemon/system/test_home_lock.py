import fcntl
import subprocess
import sys

import pytest

from support.daemon import Daemon

#: Locks a home as a daemon of release 0.1.0 does.
OLD_DAEMON = """
import fcntl, sys
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "names", ["daemon.lock", "daemon.json", "control.sock", "daemon.lock daemon.json control.sock"]
)
def test_deleted_files_admit_no_second_daemon(own_daemon, names):
    session, pid = own_daemon.session(), own_daemon.process.pid
    turn = session.start(["await_file", "go"], ["say", "done"])
    for name in names.split():
        (own_daemon.home / name).unlink()
    second = own_daemon.cli("serve")
    assert second.returncode == 1 and f"pid {pid}" in second.stderr
    listed = own_daemon.cli("ls")
    if "control.sock" in names:
        assert listed.returncode == 3
        assert all(text in listed.stderr for text in (f"pid {pid}", "has been deleted", "restart --force"))
    else:
        assert session.id in listed.stdout
    (session.project.path / "go").touch()
    assert session.ended(turn)["outcome"] == "completed"
    flags = ["--force"] if "control.sock" in names else []
    assert own_daemon.cli("daemon", "stop", *flags).stdout == f"Stopped pid {pid}.\n"
    assert not session.project.survivors()


def test_lock_that_is_moved_aside_admits_no_second_daemon(own_daemon):
    (own_daemon.home / "daemon.lock").rename(own_daemon.home / "daemon.lock.old")
    assert f"pid {own_daemon.process.pid}" in own_daemon.cli("serve").stderr


def test_daemon_of_the_first_release_is_respected_even_if_its_lock_is_deleted(tmp_path):
    daemon, pipe = Daemon(tmp_path), subprocess.PIPE
    lock = daemon.home / "daemon.lock"
    with subprocess.Popen([sys.executable, "-c", OLD_DAEMON, lock], stdin=pipe, stdout=pipe) as old:
        old.stdout.readline()
        assert f"pid {old.pid}" in daemon.cli("serve").stderr
        lock.unlink()
        assert f"pid {old.pid}" in daemon.cli("serve").stderr


def test_daemon_of_the_first_release_finds_its_lock_taken(daemon):
    with (daemon.home / "daemon.lock").open() as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert lock.read() == f"{daemon.process.pid}\n"
