"""`rules test`, `approve --save`, `deny -m` and `set --approve`."""

import json

import pytest

from support.daemon import Daemon, prompt, refusal

RULES = """
[[rules]]
name = "tests"
action = "allow"
command = "make test *"
[[rules]]
action = "deny"
command = "git push *"
"""


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("rules"), RULES) as running:
        yield running


@pytest.fixture
def own_daemon(tmp_path):
    """For a test that saves a rule."""
    with Daemon(tmp_path, RULES) as running:
        yield running


def asks(session, call):
    turn = session.start(["ask", "The call", call])
    return turn, session.wait("approval.requested", turnId=turn)


def running(command):
    return {"kind": "execute", "rawInput": {"command": command}}


def test_rules_test_prints_the_verdict_and_the_reason(daemon):
    assert (
        daemon.cli("rules", "test", "make test 2>&1").stdout
        == "allow  Turnkeeper's rule `tests` allows it.\n"
    )
    assert daemon.cli("rules", "test", "make test; ls").stdout == "ask  No rule allows `ls`.\n"
    assert daemon.cli("rules", "test", "--approve", "all", "ls").stdout.startswith("allow")
    denied = json.loads(daemon.cli("rules", "test", "--json", "--", "git", "push", "-f").stdout)
    assert (denied["verdict"], denied["by"]) == ("deny", "rule:2")
    assert "no provider" in daemon.cli("rules", "test", "--provider", "clawd", "ls").stderr


@pytest.mark.slow
def test_saved_rule_allows_only_that_command_in_that_directory_and_outlasts_a_restart(own_daemon):
    session, line = own_daemon.session(), "make test && lint '*.py' \"it's\" > report"
    turn, request = asks(session, running(line))
    assert "No rule allows `lint" in request["why"] and request["why"] in own_daemon.cli("approvals").stdout
    assert "saved-rules.toml" in own_daemon.cli("approve", "--save", session.id).stdout
    session.ended(turn)
    assert session.run(["ask", "Again", running(line)]) == ""
    assert [event["by"] for event in session.events.of("approval.resolved")] == ["client", "rule:tests"]
    assert [event.get("rule") for event in session.events.of("approval.resolved")] == [None, "tests"]
    own_daemon.stop()
    own_daemon.start()

    def verdict(command, cwd=session.project.path):
        return own_daemon.cli("rules", "test", "--cwd", cwd, command).stdout.split()[0]

    others = [line.replace("*.py", "a.py"), line.replace("report", "other"), line.replace(" >", " more >")]
    assert [verdict(one) for one in [line, *others]] == ["allow", "ask", "ask", "ask"]
    assert verdict(line, own_daemon.project().path) == "ask"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (running("echo $(date)"), "a substitution"),
        (running("git $VERB"), "may apply"),
        (running("rm *.o"), "No rule allows"),
        ({"kind": "fetch"}, "only a command"),
    ],
)
def test_what_no_rule_could_allow_is_not_saved_and_stays_open(daemon, call, cause):
    asks(session := daemon.session(), call)
    done = daemon.cli("approve", "--save", session.id)
    assert done.returncode == 1 and cause in done.stderr
    assert session.get()["approvals"] and not (daemon.home / "saved-rules.toml").exists()


def test_saved_rules_of_a_newer_format_are_refused_untouched(own_daemon):
    (file := own_daemon.home / "saved-rules.toml").write_text("format = 2\n")
    asks(session := own_daemon.session(), running("ls"))
    for command in (["daemon", "reload"], ["approve", "--save", session.id]):
        assert "newer Turnkeeper" in own_daemon.cli(*command).stderr
    assert file.read_text() == "format = 2\n"


def test_denial_is_recorded_and_says_if_the_agent_cannot_be_told(daemon):
    turn, request = asks(session := daemon.session(), running("ls"))
    allowing = {"approvalId": request["approvalId"], "optionId": "allow", "message": "Fine"}
    assert refusal(session.call, "approval.answer", **allowing)[0] == "invalid_params"
    assert "no room for a reason" in daemon.cli("deny", "-m", "Use find", session.id).stderr
    assert session.wait("approval.resolved", turnId=turn)["message"] == "Use find"


def test_new_level_judges_what_is_waiting(daemon):
    turn, _ = asks(session := daemon.session(), running("ls"))
    assert daemon.cli("set", session.id, "--approve", "edits").returncode == 0 and session.get()["approvals"]
    assert daemon.cli("set", session.id, "--approve", "all").stdout == "The session's level is now `all`.\n"
    assert session.ended(turn)["outcome"] == "completed" and session.project.trace("effects")


def test_edits_never_reach_turnkeepers_own_files(daemon):
    (project := daemon.project()).path = daemon.folder
    session = daemon.session(project, approve="edits")
    for name in ("config.toml", "saved-rules.toml", "token"):
        turn, request = asks(session, {"kind": "edit", "locations": [{"path": f"home/{name}"}]})
        assert "change what agents may do" in request["why"]
        session.answer(request, "deny")
        session.ended(turn)


def test_saved_rule_settles_the_same_request_in_other_sessions(own_daemon):
    project = own_daemon.project()
    first, same, other = (own_daemon.session(project) for _ in range(3))
    for session, command in ((first, "lint"), (same, "lint"), (other, "deploy")):
        asks(session, running(command))
    assert own_daemon.cli("approve", "--save", first.id).returncode == 0
    assert [s.wait("approval.resolved")["by"] for s in (first, same)] == ["client", "rule:saved-1"]
    assert other.get()["state"] == "waiting"


def test_agent_runs_its_jobs_check_unasked_only_while_the_job_is_open(daemon):
    session, script = daemon.session(), ["ask", "The call", running("test -d .")]
    session.call("job.start", prompt=prompt(script), until="test -d .")
    assert (
        session.wait("job.ended")["outcome"] == "done" and session.wait("approval.resolved")["by"] == "check"
    )
    assert asks(session, running("test -d ."))[1]["why"].startswith("No rule allows")


@pytest.mark.parametrize(("level", "warned"), [("edits", True), ("all", False)])
def test_detached_job_says_at_once_that_it_is_likely_to_wait(daemon, level, warned):
    options = "-d", "--provider", "scripted", "--approve", level, "--until", "true"
    done = daemon.cli("run", *options, "[]", cwd=daemon.project().path)
    assert done.returncode == 0 and ("likely to wait for approvals" in done.stderr) == warned
