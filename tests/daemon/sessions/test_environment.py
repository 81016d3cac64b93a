"""A session has its caller's environment, and keeps it."""

import json
import sys

import pytest

from support.daemon import AGENT, Daemon, Session, refusal
from support.editor import Editor
from support.model_server import KEY
from support.webhook import webhook

SECRET = "hunter2hunter2"


@pytest.fixture(scope="module")
def started_elsewhere(tmp_path_factory):
    """A daemon that was started in another project, from a git hook."""
    env = {"DATABASE_URL": "first-project", "GIT_DIR": "/elsewhere/.git", "DAEMONS_TOKEN": "daemon's"}
    with Daemon(tmp_path_factory.mktemp("elsewhere"), env=env) as daemon:
        daemon.shell = {name: value for name, value in daemon.env.items() if name not in env}
        yield daemon


def seen(session, *names):
    return json.loads(session.run(["env", *names]))


def run(daemon, *arguments, names, **variables):
    """Run a command whose prompt has the agent say these variables."""
    done = daemon.cli(*arguments, json.dumps([["env", *names]]), env=daemon.shell | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def new(daemon, title):
    return "run", "--provider", "scripted", "--title", title, "--cwd", str(daemon.project().path)


def test_agent_gets_the_callers_variables_and_not_the_daemons(started_elsewhere):
    daemon = started_elsewhere
    mine = {"VIRTUAL_ENV": "v", "A_TOKEN": SECRET, "B_TOKEN": "b", "GIT_DIR": "g", "CI": "0"}
    flags = "--env", "CI=1=2", *(f"--pass-env={name}" for name in ("B_TOKEN", "DAEMONS_TOKEN"))
    names = [*mine, "DATABASE_URL", "DAEMONS_TOKEN"]
    expected = ["v", None, "b", None, "1=2", None, "daemon's"]
    assert run(daemon, *new(daemon, "mine"), *flags, names=names, **mine) == expected
    shown = daemon.cli("inspect", "mine").stdout
    assert "A_TOKEN" in shown and "B_TOKEN" not in shown and SECRET not in shown
    described = json.loads(daemon.cli("inspect", "--json", "mine").stdout)["environment"]
    assert described == {"source": "caller", "withheld": ["A_TOKEN"]}


def test_session_with_no_environment_has_the_daemons_without_its_hooks_variables(started_elsewhere):
    session = started_elsewhere.session(setEnv={"CI": "1"})
    assert seen(session, "DATABASE_URL", "GIT_DIR", "CI") == ["first-project", None, "1"]
    assert session.call("session.environment") == {"source": "daemon", "withheld": ["DAEMONS_TOKEN"]}


def test_over_a_url_only_what_is_asked_for_is_sent(started_elsewhere):
    daemon = started_elsewhere
    remote = "--url", daemon.url, "--token-file", str(daemon.home / "token")
    names, mine = ["DATABASE_URL", "A_TOKEN"], {"DATABASE_URL": "mine", "A_TOKEN": "a"}
    command = *remote, *new(daemon, "remote"), "--pass-env", "A_TOKEN"
    assert run(daemon, *command, names=names, **mine) == ["first-project", "a"]
    refresh = *remote, "send", "--refresh-env", "remote"
    assert run(daemon, *refresh, names=names, **mine | {"A_TOKEN": "new"}) == ["mine", "new"]


def test_bridge_sends_the_editors_environment(started_elsewhere):
    daemon = started_elsewhere
    editor = Editor.bridged(daemon, "--provider", "scripted", env={"VIRTUAL_ENV": "v"})
    editor.initialize()
    editor.new(daemon.project())
    editor.run(["env", "VIRTUAL_ENV"])
    assert json.loads(editor.text()) == ["v"]


def test_environment_outlasts_a_restart_and_a_fork_and_stays_out_of_the_journal(own_daemon):
    env = own_daemon.env | {"PLAIN": "marzipan", "NAMED_TOKEN": "nougatine", "OTHER_TOKEN": SECRET}
    session = own_daemon.session(env=env, passEnv=["NAMED_TOKEN"])
    own_daemon.stop()
    files = {path.name: path.read_bytes() for path in own_daemon.folder.rglob("*") if path.is_file()}
    holding = [
        [name for name in files if word in files[name]] for word in (b"marzipan", b"nougatine", b"hunter2")
    ]
    assert holding == [["environment.json"], ["environment.json"], []]
    assert (own_daemon.home / "sessions" / session.id / "environment.json").stat().st_mode & 0o077 == 0
    session = own_daemon.start().attach(session)
    fork = Session(own_daemon.connect(), session.call("session.fork")["sessionId"], session.project)
    for one in (session, fork):
        assert seen(one, "PLAIN", "NAMED_TOKEN", "OTHER_TOKEN") == ["marzipan", "nougatine", None]


def test_refresh_replaces_the_callers_variables_and_keeps_the_chosen_ones(started_elsewhere):
    daemon, names = started_elsewhere, ["OLD", "NEW", "CI"]
    session = daemon.session(env=daemon.shell | {"OLD": "1"}, setEnv={"CI": "1"})
    assert run(daemon, "send", session.id, names=names, NEW="1") == ["1", None, "1"]
    assert run(daemon, "send", "--refresh-env", session.id, names=names, NEW="1") == [None, "1", "1"]
    assert run(daemon, "send", "--env", "CI=2", session.id, names=names) == [None, "1", "2"]


def test_prompt_is_not_sent_to_a_busy_agent_that_has_the_old_environment(started_elsewhere):
    session = started_elsewhere.session()
    session.begin()
    done = started_elsewhere.cli("send", "--refresh-env", session.id, "hello")
    assert done.returncode == 1 and "not sent" in done.stderr
    assert (session.get()["state"], session.get()["queue"]) == ("running", [])
    session.call("turn.cancel", force=True)


@pytest.mark.parametrize("text", [None, "{", "[]", '{"format": 1, "base": 3}'])
def test_lost_environment_fails_the_turn_until_it_is_replaced(started_elsewhere, text):
    daemon = started_elsewhere
    session = daemon.session(env=daemon.shell)
    session.call("session.suspend")
    file = daemon.home / "sessions" / session.id / "environment.json"
    file.unlink() if text is None else file.write_text(text)
    assert "--refresh-env" in session.ended(session.start("hello"))["error"]["message"]
    assert run(daemon, "send", "--refresh-env", session.id, names=["A"], A="1") == ["1"]


def test_environment_in_a_newer_format_is_left_untouched(started_elsewhere):
    session = started_elsewhere.session(env={})
    (file := started_elsewhere.home / "sessions" / session.id / "environment.json").write_text(
        '{"format": 2}'
    )
    assert "newer" in refusal(session.call, "session.setEnvironment", env={})[1]
    assert file.read_text() == '{"format": 2}'


def test_services_file_fills_in_what_the_caller_lacks(own_daemon):
    text = '\ufeffA=file\r\n# C=no\r\nB = "two \\"words\\""\r\nD=\'x\r\nE=y\'\r\nF_TOKEN=f\r\n'
    (own_daemon.home / "environment").write_text(text)
    session = own_daemon.session(env={"A": "caller"})
    assert seen(session, *"ABCDE", "F_TOKEN") == ["caller", 'two "words"', None, "x\nE=y", None, None]


def test_line_of_the_services_file_that_cannot_be_read_is_reported_and_costs_no_other(own_daemon):
    lines = [
        b"# caf\xe9",
        b"export A=1",
        b"B=2 # two",
        b"; note",
        b"",
        b"C=caf\xe9",
        b"D=$A#",
        SECRET.encode(),
    ]
    (own_daemon.home / "environment").write_bytes(b"\n".join(lines))
    session = own_daemon.session(env={})
    assert seen(session, *"ABCD") == ["1", "2", None, "$A#"]
    [notice] = session.events.of("notice", code="environment")
    for said in (notice["description"], " ".join(own_daemon.cli("doctor").stdout.split())):
        assert "line 6 and 1 more" in said and SECRET not in said


def test_program_and_set_up_use_the_callers_path(tmp_path, repository):
    (tools := tmp_path / "tools").mkdir()
    (tools / "mine").write_text(f"#!/bin/sh\nexec {sys.executable} -IS {AGENT}\n")
    (tools / "prepare").write_text('#!/bin/sh\necho "$A $B_TOKEN $C_TOKEN" >prepared\n')
    for program in tools.iterdir():
        program.chmod(0o755)
    config = '[providers.mine]\ncommand = "mine"\n[worktrees]\nsetup = "prepare"\npass_env = "B_TOKEN"'
    with Daemon(tmp_path / "daemon", config) as daemon:
        env = {"PATH": f"{tools}:{daemon.env['PATH']}", "A": "a", "B_TOKEN": "b", "C_TOKEN": "c"}
        assert refusal(daemon.session, provider="mine")[0] == "start_failed"
        session = daemon.session(repository, "mine", env=env, worktree={"name": "one"})
        assert (tmp_path / session.get()["cwd"] / "prepared").read_text() == "a b \n"


def test_key_exported_after_the_daemon_started_works_in_the_next_run(started_elsewhere):
    daemon = started_elsewhere
    with webhook(401) as server:
        env = daemon.shell | {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{server.url}/v1"}
        daemon.cli("run", "--model", "m", "hello", env=env)
    assert server.requests[0][1]["Authorization"] == f"Bearer {KEY}"
    assert "OPENAI_API_KEY" in daemon.cli("run", "--provider", "openai", "hello").stderr


def test_projects_python_path_does_not_reach_into_a_python_module_in_session(started_elsewhere, tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit(1)")
    session = started_elsewhere.session(provider="demo", env={"PYTHONPATH": str(tmp_path)})
    assert session.run("hello")


def test_git_works_with_settings_from_the_environment(tmp_path, repository):
    setting = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.abbrev", "GIT_CONFIG_VALUE_0": "12"}
    with Daemon(tmp_path / "daemon", env=setting) as daemon:
        session = daemon.session(repository, worktree={"name": "one"})
        assert seen(session, *setting) == list(setting.values())


def test_retry_from_another_shell_is_the_same_creation(started_elsewhere):
    project = started_elsewhere.project()
    first, second = (started_elsewhere.session(project, key="retried", env={"A": a}) for a in "12")
    assert first.id == second.id


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"env": {f"A{n}": "x" * 100_000 for n in range(11)}}, "1 MiB"),
        ({"env": {"A": "x" * 200_000}}, "128 KiB"),
        ({"env": {"A": f"{SECRET}\0"}}, "NUL"),
        ({"env": {"A": 1}}, "string"),
        ({"env": {"": "x"}}, "empty"),
        ({"env": ["A=1"]}, "object"),
        ({"setEnv": {f"A={SECRET}": "x"}}, "`=`"),
        ({"passEnv": ["A\0"]}, "NUL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_environment_is_refused_without_repeating_a_value(started_elsewhere, params, cause):
    reason, message = refusal(started_elsewhere.session, **params)
    assert reason == "invalid_params" and cause in message and SECRET not in message


def test_environment_just_under_the_limit_reaches_the_agent(started_elsewhere):
    session = started_elsewhere.session(env={f"A{n}": "x" * 104_000 for n in range(10)})
    assert seen(session, "A9") == ["x" * 104_000]
    more = {"B": "x" * 10_000}
    assert "1 MiB" in refusal(session.call, "session.setEnvironment", setEnv=more)[1]
