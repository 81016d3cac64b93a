"""Jobs, and the options for scripts, from the command line."""

import json
import subprocess

from support.daemon import Daemon, prompt
from support.jobs import CHECK, FIX, limit, start


def run(daemon, project, *words):
    return daemon.cli("run", "--provider", "scripted", "--cwd", project.path, *words)


def script(*steps):
    return prompt(*steps)[0]["text"]


def test_run_and_wait_follow_the_job_and_exit_with_4_when_it_is_exhausted(daemon):
    done = run(daemon, daemon.project().plan([], FIX), "--until", CHECK, "go")
    assert done.returncode == 0 and "turn 2 of 10" in done.stderr and "marzipan" in done.stderr
    id = run(daemon, daemon.project(), "-d", "--until", "false", "--max-turns", "2", "go").stdout.strip()
    waited = daemon.cli("wait", id)
    assert (waited.returncode, waited.stdout) == (4, f"{id} exhausted\n")


def test_bad_option_makes_no_session(daemon):
    before = daemon.cli("ls", "--all", "--quiet").stdout
    for words in (
        ["--max-cost", "nan"],
        ["--max-turns", "0"],
        ["--on-limit", "clawd"],
        ["--on-limit", "absent"],
    ):
        done = run(daemon, daemon.project(), *words, "go")
        assert done.returncode in (1, 2) and (words[0] in done.stderr or words[1] in done.stderr)
    assert daemon.cli("ls", "--all", "--quiet").stdout == before


def test_ls_and_inspect_show_the_wait_and_a_hand_over_by_hand_ends_it(daemon):
    session = start(daemon, limit(4102444800), onLimit="wait")
    session.wait("job.paused")
    for command in (["ls"], ["inspect", session.id]):
        assert "waits for the limit until Jan 01" in daemon.cli(*command).stdout
    assert "a job is open" in daemon.cli("rm", session.id).stderr
    assert daemon.cli("set", session.id, "--provider", "spare").returncode == 0
    assert session.wait("job.ended")["outcome"] == "done"


def test_detached_turn_has_a_time_limit(daemon):
    id = daemon.session().id  # With `run`, the agent's start would count towards the limit.
    assert daemon.cli("send", "-d", "--timeout", "0.5", id, script(["await_cancel"])).returncode == 0
    assert json.loads(daemon.cli("wait", "--json", id).stdout)[0]["reason"] == "max_time"


def test_detached_run_returns_while_every_place_is_taken(tmp_path):
    with Daemon(tmp_path, max_processes=1) as daemon:
        (busy := daemon.session()).pause()
        id = run(daemon, daemon.project(), "-d", "later").stdout.strip()
        busy.project.proceed()
        assert daemon.cli("wait", id).stdout == f"{id} completed\n"


def test_result_json_is_one_object(daemon):
    project = daemon.project()
    for words in (
        ["init", "-q"],
        ["add", "."],
        ["-c", "user.name=a", "-c", "user.email=a@a", "commit", "-qm", "a"],
    ):
        subprocess.run(["git", *words], cwd=project.path, env=daemon.env, check=True)
    steps = script(["say", "First"], ["ask", "Delete it"], ["file", "café.txt", "new"], ["say", "Last"])
    result = json.loads(run(daemon, project, "--approve", "none", "--result-json", steps).stdout)
    assert (result["outcome"], result["text"]) == ("completed", "Last") and "café.txt" in result[
        "filesChanged"
    ]
    assert [(denial["title"], denial["by"]) for denial in result["denials"]] == [
        ("Delete it", "approve:none")
    ]


def test_answer_that_is_cut_off_or_refused_is_no_success(daemon):
    for stop_reason, said in (("max_tokens", "cut off"), ("refusal", "refused")):
        done = run(daemon, daemon.project(), script(["say", "Half"], ["finish", stop_reason]))
        assert done.returncode == 1 and said in done.stderr


def test_run_names_what_it_ends_unless_it_is_kept(daemon):
    steps = script(["stray", "child"])
    assert "Ended the agent, with: " in run(daemon, project := daemon.project(), steps).stderr
    assert not project.survivors()
    assert "Ended" not in run(daemon, project := daemon.project(), "--keep", steps).stderr
    assert project.survivors()


def test_set_takes_any_option(daemon):
    done = run(daemon, daemon.project(), "--set", "colour=red", "go")
    assert done.returncode == 1 and "no config option `colour`" in done.stderr


def test_wait_reports_an_exhausted_job_whatever_was_queued_behind_it(daemon):
    session = start(daemon, [["await_file", "proceed"]], until="false", maxTurns=1)
    daemon.cli("send", "-d", "--if-completed", session.id, "deploy")
    session.project.proceed()
    waited = daemon.cli("wait", session.id)
    assert (waited.returncode, waited.stdout) == (4, f"{session.id} exhausted\n")
