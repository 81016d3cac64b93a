"""A disk that is really full: a small tmpfs, mounted in a namespace of its own."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from support.daemon import COMMAND, PATIENCE, Daemon, prompt, refusal
from turnkeeper.daemon.store.reserve import RESERVE_BYTES

pytestmark = pytest.mark.slow

MB = 1_000_000


class DaemonOnSmallDisk(Daemon):
    """Its home is the tmpfs. The daemon and the commands run inside the namespace of `owner`."""

    def __init__(self, folder, owner):
        super().__init__(folder)
        inside = Path(f"/proc/{owner.pid}/root", self.folder.relative_to("/"), "disk")
        shutil.copy(self.home / "config.toml", inside)
        self.home, self.env["TURNKEEPER_HOME"] = inside, str(folder / "disk")
        enter = ["--user", "--preserve-credentials", "--mount", f"--target={owner.pid}"]
        self.command = [shutil.which("nsenter"), *enter, *COMMAND]

    @property
    def free(self):
        return shutil.disk_usage(self.home).free

    def fill(self, leaving=0):
        with suppress(OSError), (self.home / "filler").open("ab", buffering=0) as file:
            while self.free > leaving:
                file.write(bytes(min(MB, self.free - leaving)))


@pytest.fixture
def daemon(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=110m,mode=700 small "$0" && echo mounted && exec cat'
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, disk]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        if not owner.stdout.readline():
            pytest.skip("This system does not let a user mount a tmpfs.")
        with DaemonOnSmallDisk(tmp_path, owner) as running:
            yield running


def large_session(daemon):
    session = daemon.session()
    for _ in range(13):
        session.run(["say", "x", 3 * MB, False])
    return session


@pytest.mark.parametrize("free", [22 * MB, 0])
def test_large_session_is_deleted_with_little_or_no_room(daemon, free):
    session, later = large_session(daemon), daemon.session()
    later.run(["say", "y", 2 * MB, False])
    daemon.fill(leaving=free)
    assert daemon.cli("rm", session.id).stdout == f"{session.id}\n"
    assert daemon.free > free + 37 * MB and (daemon.home / "reserve").stat().st_size == RESERVE_BYTES
    assert later.run(["recall"]) == "2"


@pytest.mark.parametrize("how", ["stop", "kill_with_holders"])
def test_daemon_starts_on_a_full_disk_and_deletes(daemon, how):
    session, busy = large_session(daemon), daemon.session()
    busy.begin()
    queued = busy.start("next")
    for _ in range(3):
        daemon.fill()
        getattr(daemon, how)()
        daemon.fill()
        daemon.start()
    busy = daemon.attach(busy)
    assert busy.get()["queue"] == [{"turnId": queued}]
    reason, message = refusal(busy.start, "more")
    assert reason == "storage_failed" and "turnkeeper rm" in message
    daemon.fill()
    assert daemon.cli("rm", session.id).stdout == f"{session.id}\n"
    assert busy.run("last") == "<last>" and busy.events.said(turnId=queued) == "<next>"


def test_run_says_at_once_that_the_disk_has_filled(daemon):
    project = daemon.project()
    script = prompt(["say", "begun\n"], ["await_file", "go"], ["say", "x", 9 * MB, False], ["hang"])
    argv = [*daemon.command, "run", "--provider", "scripted", "--cwd", project.path, script[0]["text"]]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=daemon.env, text=True, **pipes) as run:
        assert run.stdout.readline() == "begun\n"
        daemon.fill()
        (project.path / "go").touch()
        _, errors = run.communicate(timeout=PATIENCE)
    assert run.returncode == 1 and "disk is full" in errors
    assert "running" not in daemon.cli("ls").stdout


def test_failed_export_and_backup_leave_the_earlier_file(daemon):
    session = daemon.session()
    session.run(["say", "x", 3 * MB, False])
    (daemon.home / "out").write_text("earlier")
    daemon.fill(leaving=MB)

    def files():  # The search index comes and goes by itself.
        return {path for path in daemon.home.iterdir() if not path.name.startswith("search.db")}

    before, out = files(), daemon.folder / "disk" / "out"
    for arguments in (["export", session.id, "--output", out], ["backup", out]):
        result = daemon.cli(*arguments)
        assert result.returncode == 1 and str(out) in result.stderr
        assert (daemon.home / "out").read_text() == "earlier" and files() == before
