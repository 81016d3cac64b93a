import fcntl

import pytest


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


def test_lock_file_is_locked_and_names_the_daemon(daemon):
    with (daemon.home / "daemon.lock").open() as lock:
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        assert lock.read() == f"{daemon.process.pid}\n"
