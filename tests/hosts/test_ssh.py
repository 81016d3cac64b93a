"""`--host`, through a real ssh and sshd. `make test-hosts` runs these with loopback as the only network."""

import json
import signal
import socket
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from support.daemon import PATIENCE, Connection, alive, until
from support.delegating import Tools
from support.editor import Editor
from support.sshd import Machines
from support.terminal import Terminal, launch, read_until, run_arguments
from turnkeeper.protocol.version import VERSION


@pytest.fixture
def machines(tmp_path_factory):
    with Machines(tmp_path_factory.mktemp("ssh")) as made:
        yield made


def listed(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def far_pid(machines):
    return json.loads((machines.far.home / "daemon.json").read_text())["pid"]


def test_far_daemon_starts_with_its_logins_environment_and_outlives_the_connection(machines):
    (machines.far.folder / ".profile").write_text("export FLAVOUR=far\n")
    machines.near.env |= {"FLAVOUR": "near", "ONLY_NEAR": "1", "TURNKEEPER_TOKEN": "secret"}
    names = ["FLAVOUR", "ONLY_NEAR", "TURNKEEPER_TOKEN", "SSH_CONNECTION", "ASKED"]
    ran = machines.cli(*run_arguments(machines.far.project(), ["env", *names]), "--env", "ASKED=yes")
    assert listed(ran) == ["far", None, None, None, "yes"] and "turnkeeper --host build send " in ran.stderr
    assert alive(far_pid(machines)) and not (machines.near.home / "journal.db").exists()


def test_far_defaults_cannot_ask_for_this_machines_variables(tmp_path_factory):
    with Machines(tmp_path_factory.mktemp("ssh"), '[[defaults]]\npass_env = ["FLAVOUR"]') as machines:
        (machines.far.folder / ".profile").write_text("export FLAVOUR=far\n")
        machines.near.env["FLAVOUR"] = "near"
        run = run_arguments(machines.far.project(), ["shell", "echo ${#FLAVOUR}"])
        assert machines.cli(*run).stdout.split()[0] == "3"
        assert machines.cli(*run, "--pass-env", "FLAVOUR").stdout.split()[0] == "4"


def test_directory_is_the_same_path_under_the_far_home(machines):
    for daemon in (machines.near, machines.far):
        (daemon.folder / "src" / "it's $(an) app").mkdir(parents=True)
    (only_here := machines.near.folder / "only here").mkdir()
    run = ("run", "--detach", "--provider", "scripted", "hi")
    assert machines.cli(*run, cwd=machines.near.folder / "src" / "it's $(an) app").returncode == 0
    assert machines.cli(*run, "--cwd", "src").returncode == 0
    cwds = [session["cwd"] for session in listed(machines.cli("ls", "--json"))]
    assert cwds == [f"{machines.far.folder}/src", f"{machines.far.folder}/src/it's $(an) app"]
    for cwd in (only_here, "/"):
        refused = machines.cli(*run, cwd=cwd)
        assert refused.returncode == 2 and "Give --cwd" in refused.stderr


@pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])
def test_run_and_wait_go_on_after_drops_with_nothing_lost_or_doubled(machines, shared):
    if shared:
        machines.share_connections()
    project = machines.far.project()
    script = [["say", "begun\n"], ["count", 300, 0.01], ["ask"], ["say", "end"]]
    with launch(machines.near, "--host", "build", *run_arguments(project, *script)) as run:
        read_until(run.stdout, "begun")
        machines.drop_connections()
        read_until(run.stderr, "Connected again")
        (id,) = machines.cli("ls", "-q").stdout.split()
        with launch(machines.near, "wait", f"build:{id}") as wait:
            read_until(wait.stderr, " approve ")
            machines.drop_connections()
            read_until(run.stderr, "Connected again")
            assert machines.near.cli("approve", f"build:{id}").returncode == 0
            assert wait.communicate(timeout=PATIENCE)[0] == f"{id} completed\n"
        assert run.stdout.read() == "".join(f"{n}," for n in range(300)) + "\nend\n"
        assert run.wait(PATIENCE) == 0 and len(project.heard("session/prompt")) == 1


def test_drop_while_the_session_is_being_made_makes_one(tmp_path_factory):
    slow = f"until test -e go; do touch starting; sleep 0.05; done; exec {' '.join(Machines.SCRIPTED)}"
    with Machines(
        tmp_path_factory.mktemp("ssh"), f'[providers.slow]\ncommand = ["sh", "-c", "{slow}"]'
    ) as machines:
        project = machines.far.project()
        with launch(
            machines.near, "--host", "build", "run", "--provider", "slow", "--cwd", str(project.path), "hi"
        ) as run:
            until((project.path / "starting").exists)
            machines.drop_connections()
            (project.path / "go").touch()
            assert run.communicate(timeout=PATIENCE)[0] == "<hi>\n"
        assert len(listed(machines.cli("ls", "--json"))) == len(project.trace("pids")) == 1


@pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])
def test_ctrl_c_stops_the_turn_and_not_the_connection(machines, shared):
    if shared:
        machines.share_connections()
        machines.cli("ls")
    arguments = run_arguments(machines.far.project(), ["say", "working"], ["await_cancel"])
    with Terminal(machines.near, "--host", "build", *arguments) as terminal:
        terminal.expect("working")
        terminal.type("\x03")
        assert terminal.wait() == 130 and "Trying again" not in terminal.text


def test_attach_goes_on_after_a_drop(machines):
    machines.cli(*run_arguments(machines.far.project(), "first"), "--title", "fix: it")
    with Terminal(machines.near, "--host", "build", "attach", "fix: it") as terminal:
        terminal.expect("<first>")
        machines.drop_connections()
        terminal.expect("Connected again")
        terminal.type("second\r")
        terminal.expect("<second>")
        terminal.type("\x04")
        assert terminal.wait() == 0 and terminal.text.count("<first>") == terminal.text.count("<second>") == 1


def test_ls_asks_every_host_and_one_that_is_down_or_silent_costs_a_line(machines):
    far = machines.cli(*run_arguments(machines.far.project(), "far work"), "--detach").stdout.strip()
    near = machines.near.cli(*run_arguments(machines.near.project(), "near work"), "--detach").stdout.strip()
    config = machines.near.home / "config.toml"
    config.write_text('\ufeffhosts = ["silent", "down", "build"]\r\n' + config.read_text())
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ports = {"silent": silent.getsockname()[1], "down": 1}
        machines.configure("".join(f"Host {n}\nHostName 127.0.0.1\nPort {p}\n" for n, p in ports.items()))
        shown = machines.near.cli("ls", "--hosts")
        assert [row.split()[:2] for row in shown.stdout.splitlines()] == [
            ["HOST", "ID"],
            ["local", near],
            ["build", far],
        ]
        assert [line.split()[0] for line in shown.stderr.splitlines()] == ["silent", "down"]
    rows = listed(machines.near.cli("ls", "--hosts", "--json"))
    assert [(row["host"], row["sessionId"]) for row in rows] == [(None, near), ("build", far)]
    assert machines.near.cli("ls", "--hosts", "-q").stdout.split() == [near, f"build:{far}"]
    assert machines.cli("ls", "--hosts", "-q").stdout.split() == [near, f"build:{far}"]
    follow = "run", "-d", "--provider", "scripted", "--after", f"build:{far}", "next"
    assert "Give --host build" in machines.near.cli(*follow).stderr
    assert "it has had no job" in machines.cli(*follow, "--cwd", str(machines.far.folder)).stderr
    assert listed(machines.near.cli("inspect", "--json", "build:far work"))["sessionId"] == far
    assert machines.near.cli("rm", near, f"build:{far}").returncode == 2
    assert machines.near.cli("config", "check").returncode == 0


def test_each_failure_names_its_cause(machines):
    def fails(*words, host="build", status=3):
        result = machines.near.cli(f"--host={host}", "ls")
        assert result.returncode == status and all(word in result.stderr for word in words), result.stderr

    fails("ssh cannot reach nowhere.invalid", "Could not resolve", host="nowhere.invalid")
    for odd in ("-oProxyCommand=touch x", "a;touch x", "$(touch x)", "me@-x", "a b"):
        fails("--host needs a name", host=odd, status=2)

    (key := machines.folder / "user_key.pub").rename(machines.folder / "aside")
    fails("ssh cannot reach build", "Permission denied")
    (machines.folder / "aside").rename(key)

    # Otherwise the next, abandoned connection would start a daemon, perhaps after the `daemon stop` below.
    assert machines.cli("daemon", "start").returncode == 0
    (greeting := machines.far.folder / ".bashrc").write_text("echo Welcome aboard\n")
    fails("The shell on build prints text", "Welcome aboard")
    greeting.unlink()

    program = machines.far.folder / ".local/bin/turnkeeper"
    program.unlink()
    fails("There is no `turnkeeper` on build")
    program.write_text("#!/bin/sh\necho \"Error: No such command 'stdio'.\" >&2; exit 2\n")
    program.chmod(0o755)
    fails("of another version")

    machines.far.cli("daemon", "stop")
    (machines.far.folder / "sitecustomize.py").write_text(
        "import turnkeeper.protocol.version as v; v.VERSION = '9.0'"
    )
    program.write_text(f'#!/bin/sh\nPYTHONPATH=$HOME exec {" ".join(machines.far.command)} "$@"\n')
    fails(f"The daemon is version 9.0, and this command is {VERSION}", "same version on both machines")


def test_daemon_is_managed_from_afar(machines):
    assert machines.cli("daemon", "status").returncode == 3
    first = listed(machines.cli("daemon", "start", "--json"))["pid"]
    assert first != listed(machines.cli("daemon", "restart", "--json"))["pid"] == far_pid(machines)
    assert "Usage:" in machines.far.cli("daemon", "stdio", "--help", input="").stdout
    assert machines.cli("daemon", "reload").stdout == "Reloaded.\n"
    assert str(machines.far.home) in machines.cli("doctor").stdout
    assert machines.cli("backup", "copy.db").returncode == 0 and (machines.far.folder / "copy.db").exists()
    assert machines.cli("service", "print").returncode == 2
    assert machines.cli("daemon", "stop").stdout.startswith("Stopped pid")


def test_exec_gets_its_words_as_they_are_and_a_terminal(machines):
    project = machines.far.project()
    id = machines.cli(*run_arguments(project, "hi"), "--detach").stdout.strip()
    words = ["sh", "-c", 'printf "%s|" "$PWD" "$@"; cat; exit 7', "sh", "$(touch x) 'a' *", ""]
    ran = machines.near.cli("exec", f"build:{id}", "--", *words, input="typed")
    assert (ran.returncode, ran.stdout) == (7, f"{project.path}|$(touch x) 'a' *||typed")
    with Terminal(
        machines.near, "exec", f"build:{id}", "--", "sh", "-c", "test -t 0 && stty size"
    ) as terminal:
        terminal.expect("60 80")
        assert terminal.wait() == 0


def test_console_is_forwarded_until_ctrl_c(machines):
    with launch(machines.near, "--host", "build", "web", "--print") as web:
        link = urlsplit(web.stdout.readline().strip())
        origin = f"http://{link.netloc}"
        headers = {"Turnkeeper-Code": parse_qs(link.fragment)["code"][0], "Origin": origin}
        credential = httpx.post(f"{origin}/console/login", headers=headers, trust_env=False).json()[
            "credential"
        ]

        def pid(origin):
            subprotocols = ["turnkeeper", f"turnkeeper.bearer.{credential}"]
            with connect(
                f"ws://{link.netloc}/rpc", origin=origin, subprotocols=subprotocols, proxy=None
            ) as page:
                return Connection(page).call("daemon.info")["pid"]

        assert pid(origin) == far_pid(machines)
        with pytest.raises(InvalidStatus):
            pid("http://127.0.0.1:1")
        machines.drop_connections()
        read_until(web.stderr, "Connected again")
        assert pid(origin) == far_pid(machines)
        web.send_signal(signal.SIGINT)
        assert web.wait(PATIENCE) == 130
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", link.port))


def test_editor_works_in_the_same_folder_under_the_far_home(machines):
    near, far = machines.near.project(), machines.far.project()
    editor = Editor.bridged(machines.near, "--host", "build", "--provider", "scripted").initialize().new(near)
    id = editor.start(["say", "one,"], ["await_file", "proceed"], ["say", "two"])
    editor.hear("one,")
    machines.drop_connections()
    far.proceed()
    assert editor.result(id) == {"stopReason": "end_turn"} and editor.text() == "one,two"
    assert [one["sessionId"] for one in editor.call("session/list", cwd=str(near.path))["sessions"]] == [
        editor.session
    ]
    assert len(far.heard("session/prompt")) == 1 and not near.trace("pids")


def test_agent_delegates_to_the_far_machine(machines):
    project = machines.far.project()
    with launch(
        machines.near, "mcp", "--host", "build", "--provider", "scripted", "--cwd", str(project.path)
    ) as bridge:
        tools = Tools(bridge)
        tools.spawn([["await_file", "proceed"], ["say", "marzipan"]])
        waiting = tools.send("wait")
        machines.drop_connections()
        project.proceed()
        assert [one["text"] for one in tools.result(waiting)["results"]] == ["marzipan"]


def test_python_client(machines):
    code = """
from turnkeeper.protocol import client, methods
with client.Client.ssh("build") as far:
    print(far.call(methods.DaemonInfo())["pid"])
"""
    said = subprocess.check_output(
        [sys.executable, "-W", "error", "-c", code], env=machines.near.env, text=True
    )
    assert int(said) == far_pid(machines)
