import fcntl
import shutil
import signal

import pytest

from support.daemon import PATIENCE, alive, until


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


@pytest.mark.parametrize("replaced", [False, True])
def test_daemon_that_has_lost_its_home_stops_with_its_agents_and_harms_no_other(own_daemon, replaced):
    session, lost = own_daemon.session(), own_daemon.process
    session.begin()
    (holder,) = own_daemon.holders()
    lost.send_signal(signal.SIGSTOP)
    config = (own_daemon.home / "config.toml").read_text()
    shutil.rmtree(own_daemon.home)
    if replaced:
        own_daemon.home.mkdir()
        (own_daemon.home / "config.toml").write_text(config)
        new = own_daemon.start().session()
        turn = new.pause(["say", "after"])
        files = set(own_daemon.home.rglob("*.sock")) | {own_daemon.home / "daemon.json"}
    lost.send_signal(signal.SIGCONT)
    assert lost.wait(PATIENCE) == 0 and not session.project.survivors()
    until(lambda: not alive(holder.pid))
    if replaced:
        new.project.proceed()
        assert new.ended(turn)["outcome"] == "completed" and all(path.exists() for path in files)
        own_daemon.kill()
        assert own_daemon.start().attach(new).ended(turn)["outcome"] == "completed"
    else:
        assert not own_daemon.home.exists()
