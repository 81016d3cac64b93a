"""`daemon`, `token`, `config`, `providers`, `doctor` and `service`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus

from support.daemon import PATIENCE, Daemon, alive, until
from support.terminal import launch, read_until

UNITS = Path(__file__).parents[4] / "systemd"


def add_config(daemon, text):
    with (daemon.home / "config.toml").open("a") as config:
        config.write(text)


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    path.chmod(0o755)
    return path


@pytest.mark.slow
def test_start_restart_and_stop_whatever_was_left_behind(unstarted):
    def daemon(*argv):
        return json.loads(unstarted.cli("daemon", *argv, "--json").stdout)

    # A pid that is alive, and is no daemon.
    for name in ("daemon.lock", "daemon.json", "control.sock"):
        (unstarted.home / name).write_text(f"{os.getpid()}\n")
    assert unstarted.cli("daemon", "status").returncode == 3
    first = daemon("start")["pid"]
    second = daemon("restart")["pid"]
    assert first != second
    add_config(unstarted, "[sever]\n")
    for verb in ("reload", "restart"):
        refused = unstarted.cli("daemon", verb)
        assert refused.returncode == 1 and "`sever`" in refused.stderr and alive(second)
    assert daemon("stop") == daemon("status") == {"running": False}
    failed = unstarted.cli("ls")
    assert failed.returncode == 3 and "did you mean `server`" in failed.stderr


def test_drain_lets_the_turn_finish(own_daemon):
    session = own_daemon.session()
    turn = session.start(["say", "begun"], ["await_file", "go"])
    session.wait("message")
    with launch(own_daemon, "daemon", "stop", "--drain") as stop:
        read_until(stop.stderr, f"Waiting for {session.id}")
        assert "draining" in own_daemon.cli("daemon", "status").stdout and stop.poll() is None
        (session.project.path / "go").touch()
        assert stop.wait(PATIENCE) == 0
    assert session.ended(turn)["outcome"] == "completed" and not session.project.survivors()


def test_rotated_token_replaces_the_old(own_daemon):
    new = own_daemon.cli("token", "--rotate").stdout.strip()
    with pytest.raises(InvalidStatus):
        own_daemon.connect()
    own_daemon.token = new
    assert own_daemon.connect().call("daemon.info")


def test_config_check_and_providers(daemon, tmp_path):
    (file := tmp_path / "draft.toml").write_text('[supervision]\ncancel_grace = "1m"\n')
    assert (
        json.loads(daemon.cli("config", "check", file, "--json").stdout)["supervision"]["cancel_grace"] == 60
    )
    file.write_text("[supervision]\ncancel_grase = 1\n")
    bad = daemon.cli("config", "check", file)
    assert bad.returncode == 1 and "draft.toml: `supervision.cancel_grase`" in bad.stderr
    listed = daemon.cli("providers").stdout.splitlines()
    assert ["scripted", "default"] in [row.split()[:2] for row in listed] and len(listed) < 12


def test_doctor_tells_program_from_interpreter_from_path(tmp_path):
    daemon = Daemon(tmp_path)
    program(tmp_path / "nvm" / "my-node", "#!/bin/sh\n")
    program(tmp_path / "nvm" / "hidden", "#!/bin/sh\n")
    commands = {
        "gone": "no-such-agent",
        "hidden": "hidden",
        "noded": program(tmp_path / "noded", "#!/usr/bin/env -S my-node --flag\n"),
        "dos": program(tmp_path / "dos", "#!/bin/sh\r\n"),
    }
    add_config(
        daemon, "".join(f'[providers.{name}]\ncommand = "{word}"\n' for name, word in commands.items())
    )
    with daemon:
        result = daemon.cli(
            "doctor", "--json", env=daemon.env | {"PATH": f"{tmp_path}/nvm:{daemon.env['PATH']}"}
        )
    problems, notes = (
        {f["subject"]: f"{f['text']} {f['fix']}" for f in json.loads(result.stdout) if f["level"] == level}
        for level in ("problem", "note")
    )
    assert result.returncode == 1 and problems.keys() == {"gone", "dos"}
    assert "not found" in problems["gone"] and "line endings" in problems["dos"]
    assert "not in the daemon's environment" in notes["hidden"]
    assert "'my-node'" in notes["noded"] and "daemon restart" in notes["noded"]


def test_doctor_notices_a_config_that_is_not_yet_in_force(own_daemon):
    add_config(own_daemon, '[[rules]]\naction = "deny"\nkind = "execute"\n')
    assert "Fix: turnkeeper daemon reload" in own_daemon.cli("doctor").stdout
    own_daemon.cli("daemon", "reload")
    assert "daemon reload" not in own_daemon.cli("doctor").stdout


def test_doctor_and_providers_say_how_to_sign_in(unstarted):
    program(unstarted.folder / "bin" / "codex", "#!/bin/sh\n")
    unstarted.env["PATH"] += f":{unstarted.folder}/bin"
    for command in ("doctor", "providers"):
        assert "codex login" in unstarted.cli(command).stdout
    program(unstarted.folder / ".codex" / "auth.json", "{}")
    assert "bin/codex, signed in" in unstarted.cli("doctor").stdout


def test_doctor_finds_a_key_in_the_environment_file_of_a_service_that_is_not_running(unstarted):
    program(unstarted.folder / "bin" / "claude", "#!/bin/sh\n")
    unstarted.env |= {"XDG_RUNTIME_DIR": str(unstarted.folder)}
    unstarted.env["PATH"] += f":{unstarted.folder}/bin"
    assert "nothing was enabled" in unstarted.cli("service", "install").stdout
    for text, finding in [("#", ", but no login"), ("", ", signed in")]:
        (unstarted.home / "environment").write_text(f'{text}ANTHROPIC_API_KEY="dummy"\n')
        assert f"bin/claude{finding}" in unstarted.cli("doctor").stdout


def test_doctor_notes_a_key_that_the_shell_has_and_a_stopped_service_lacks(unstarted):
    program(unstarted.folder / "bin" / "claude", "#!/bin/sh\n")
    program(
        unstarted.folder / "bin" / "systemctl",
        '#!/bin/sh\ncase "$*" in *LoadState*) echo loaded;; *show-environment) cat "$HOME/imported";; esac\n',
    )
    unstarted.env |= {"PATH": f"{unstarted.folder}/bin:{unstarted.env['PATH']}", "ANTHROPIC_API_KEY": "dummy"}
    assert unstarted.cli("service", "install").returncode == 0
    for text in ("", "ANTHROPIC_API_KEY=dummy\n"):
        (unstarted.folder / "imported").write_text(text)
        shown = unstarted.cli("doctor", "--json").stdout
        assert "bin/claude, signed in" in shown and ("bin/claude, but no login" in shown) == (not text)


@pytest.mark.parametrize(("version", "level"), [("2.9.5", "problem"), ("2.38.0 (Apple Git-1)", "ok")])
def test_doctor_wants_a_git_that_can_land(unstarted, tmp_path, version, level):
    (git := tmp_path / "git").write_text(f"#!/bin/sh\necho 'git version {version}'\n")
    git.chmod(0o755)
    findings = json.loads(
        unstarted.cli("doctor", "--json", env=unstarted.env | {"PATH": str(tmp_path)}).stdout
    )
    assert [one["level"] for one in findings if one["subject"] == "git"] == [level]


def test_doctor_passes_a_fresh_home_and_changes_nothing(unstarted):
    result = unstarted.cli("doctor")
    assert result.returncode == 0 and "No problems" in result.stdout
    assert [path.name for path in unstarted.home.iterdir()] == ["config.toml"]


@pytest.fixture
def short_folder():
    """A socket's path holds 107 bytes, and pytest's own folders leave too few."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd's tools")
def test_units_as_shipped_and_as_written_pass_systemds_check(tmp_path, short_folder):
    daemon = Daemon(short_folder / "a %h b")
    (odd := tmp_path / 'b$in "%n' / "turnkeeper").parent.mkdir()
    odd.symlink_to(Path(sys.executable).with_name("turnkeeper"))
    env = daemon.env | {"PATH": f"{odd.parent}:.:{daemon.env['PATH']}", "XDG_RUNTIME_DIR": str(tmp_path)}
    (alone := tmp_path / "turnkeeper.service").write_bytes(
        subprocess.check_output([odd, "service", "print"], env=env)
    )
    assert f'"PATH={tmp_path}/b$in \\"%%n:{daemon.env["PATH"]}"' in alone.read_text()
    assert f'ExecStart=/usr/bin/env "{tmp_path}/b$$in \\"%%n/turnkeeper" serve' in alone.read_text()
    assert "OOMPolicy=continue" in alone.read_text() and "socket" not in alone.read_text().lower()

    assert "nothing was enabled" in daemon.cli("service", "install", "--socket", env=env).stdout
    installed = sorted((daemon.folder / ".config/systemd/user").iterdir())
    for units in ([alone], installed, list(UNITS.iterdir())):
        checked = subprocess.run(
            ["systemd-analyze", "--user", "verify", *units], env=env, capture_output=True
        )
        assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")

    other = env | {"TURNKEEPER_HOME": str(tmp_path / "other")}
    assert "--force" in daemon.cli("service", "uninstall", env=other).stderr and len(installed) == 2
    assert daemon.cli("service", "uninstall", env=env).returncode == 0
    assert not any(path.exists() for path in installed)


def test_command_that_serve_suggests_can_be_run(own_daemon):
    hint = until(lambda: re.search(r"(.*) run --provider demo ask", own_daemon.log))[1]
    env = {"PATH": own_daemon.env["PATH"], "HOME": own_daemon.env["HOME"]}
    status = subprocess.check_output(["sh", "-c", f"{hint} daemon status"], env=env, text=True)
    assert own_daemon.url in status
