"""The commands that look at sessions and act on them."""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import trustme

from support.daemon import COMMAND, PATIENCE, Daemon, until
from support.terminal import launch, read_until, run_arguments
from support.worktrees import new_repository


def as_json(daemon, *argv):
    result = daemon.cli(*argv, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_ls_shows_what_each_waits_for_and_unknown_as_unknown(own_daemon):
    asking, counted = own_daemon.session(title="asks"), own_daemon.session(title="counts")
    asking.start(["ask", "rm -rf build"])
    asking.wait("approval.requested")
    usage = {"used": 50_000, "size": 200_000, "cost": {"amount": 1.5, "currency": "EUR"}}
    counted.run(["update", {"sessionUpdate": "usage_update", **usage}], ["say", "ok"])
    _, second, first = (" ".join(row.split()) for row in own_daemon.cli("ls").stdout.splitlines())
    assert first.startswith(f"{asking.id} waiting scripted asks ")
    assert first.endswith(" MB unknown unknown unknown approval: rm -rf build")
    assert second.endswith(" MB unknown 25% of 200k 1.50 EUR completed")
    facts = " ".join(own_daemon.cli("inspect", "COUNTS").stdout.split())
    assert "Tokens unknown Context 25% of 200k Cost 1.50 EUR" in facts and "Go back with unknown" in facts

    assert own_daemon.cli("archive", "counts").stdout == f"{counted.id}\n"
    assert [session["sessionId"] for session in as_json(own_daemon, "ls")] == [asking.id]
    assert own_daemon.cli("ls", "-aq").stdout.split() == [counted.id, asking.id]
    assert own_daemon.cli("top").stdout.startswith("1 waiting.")


def test_title_beats_the_start_of_another_sessions_id(daemon):
    other = daemon.session()
    named = daemon.session(title=other.id[:8].upper())
    assert as_json(daemon, "inspect", other.id[:8])["sessionId"] == named.id


def test_name_that_fits_no_session_or_several_changes_nothing(daemon):
    twins = daemon.session(title="twin"), daemon.session(title="twin")
    several = daemon.cli("rm", "twin")
    assert several.returncode == 1 and all(twin.id in several.stderr for twin in twins)
    assert daemon.cli("rm", "").returncode == 2
    partly = daemon.cli("rm", "nobody", twins[0].id[:9])
    assert (partly.returncode, partly.stdout) == (1, f"{twins[0].id}\n") and "no session" in partly.stderr
    assert as_json(daemon, "inspect", "twin")["sessionId"] == twins[1].id


def test_title_that_is_used_again_does_not_stand_for_the_older_session(daemon, tmp_path):
    repository = new_repository(tmp_path / "repository")
    for name in ("nightly", "nightly-2"):
        daemon.session(repository, title="nightly", worktree={"name": name})
    assert "fits 2 sessions" in daemon.cli("inspect", "nightly").stderr


def test_cancel_suspend_and_rm(daemon):
    session = daemon.session()
    turns = [session.begin(), session.start("queued")]
    assert "--force" in daemon.cli("rm", session.id).stderr
    assert daemon.cli("suspend", session.id).returncode == 1
    assert as_json(daemon, "cancel", "--all", "--force", session.id)[0]["turnIds"] == turns
    assert daemon.cli("wait", session.id).returncode == 130
    assert as_json(daemon, "suspend", session.id)[0]["state"] == "suspended"
    session.begin()
    assert as_json(daemon, "rm", "-f", session.id) == [{"sessionId": session.id, "deleted": True}]
    assert not session.project.survivors()


def test_deny_never_allows_and_wait_says_what_waits(daemon):
    session = daemon.session()
    session.start(["ask", "rm -rf build"])
    with launch(daemon, "wait", session.id) as wait:
        read_until(wait.stderr, "turnkeeper deny")
        (request,) = as_json(daemon, "approvals", session.id)
        assert f"turnkeeper approve {request['approvalId']}" in daemon.cli("approvals").stdout
        assert daemon.cli("deny", session.id, "--option", "1").returncode == 1
        assert "1. Allow (allow_once)" in daemon.cli("approve", session.id, "--always").stderr
        assert as_json(daemon, "deny", session.id)["optionId"] == "deny"
        assert wait.wait(PATIENCE) == 0 and not session.project.trace("effects")


@pytest.mark.parametrize("kind", [{}, {"kind": "proceed"}])
def test_deny_takes_no_option_that_might_allow(daemon, kind):
    session = daemon.session()
    turn = session.start(["ask", "rm -rf build", None, [{"optionId": "allow", "name": "Go on", **kind}]])
    session.wait("approval.requested")
    assert "offers no option" in daemon.cli("deny", session.id, "--option", "1").stderr
    session.cancel(turn, force=True)
    assert not session.project.trace("effects")


def test_answer_fills_in_the_form_or_declines(daemon):
    session = daemon.session(provider="demo")
    for words, action, content in [
        (
            ["greeting=2", "name=a=b", "loud=no"],
            "accept",
            {"greeting": "Good day", "name": "a=b", "loud": False},
        ),
        (["good", "day"], "accept", {"greeting": "Good day"}),
        (["--decline"], "decline", None),
    ]:
        turn = session.start("question")
        session.wait("question.asked", turnId=turn)
        assert daemon.cli("answer", session.id, *words).returncode == 0
        resolved = session.wait("question.resolved", turnId=turn)
        assert (resolved["action"], resolved.get("content")) == (action, content)


def test_mode_is_chosen_by_run_and_changed_by_set(daemon, project):
    modes = [{"id": name, "name": name} for name in ("auto", "plan")]
    project.set(opened={"modes": {"currentModeId": "auto", "availableModes": modes}})
    daemon.cli(*run_arguments(project, "hi"), "--mode", "plan", "--title", "moded")
    assert daemon.cli("set", "moded").stdout.split()[3:] == ["mode", "plan", "auto,", "plan"]
    assert "Choose one of" in daemon.cli("set", "moded", "mode=wild").stderr
    assert as_json(daemon, "set", "moded", "mode=auto")[0]["currentValue"] == "auto"


def test_logs_and_exports_hold_the_whole_history(daemon):
    session = daemon.session(title="# mine")
    session.run("first\nline")
    session.run(["tool", "completed", "```"], ["stderr", "grumble"], ["say", "x", 700_000], ["say", "end"])
    logs = daemon.cli("logs", session.id).stdout
    assert "> first\n> line\n\n<first\nline>\n" in logs and logs.endswith(f"✓ ```\n{'x' * 700_000}end\n")
    until(lambda: daemon.cli("logs", "--stderr", session.id).stdout == "grumble\n")
    document = daemon.cli("export", session.id).stdout
    assert document.startswith("# \\# mine\n") and r"- ✓ \`\`\`" in document
    assert "## You\n\n> first\n> line\n\n## Agent\n\n<first" in document
    daemon.cli("export", session.id, "-o", path := session.project.path / "out.JSONL")
    exported = list(map(json.loads, path.read_text().splitlines()))
    assert exported == [{"sessionId": session.id, **event} for event in session.events]


def test_attach_in_a_pipeline_sends_its_lines(daemon):
    session = daemon.session()
    assert daemon.cli("attach", session.id, input="one\r\n\ntwo").returncode == 0
    until(lambda: session.get()["state"] == "idle" and len(session.project.heard("session/prompt")) == 2)
    assert [heard["prompt"][0]["text"] for heard in session.project.heard("session/prompt")] == ["one", "two"]


def test_worktree_is_diffed_and_kept_until_forced(daemon, project):
    def git(*argv):
        identity = "-c", "user.name=T", "-c", "user.email=t@example.com"
        subprocess.run(
            ["git", *identity, *argv], cwd=project.path, env=daemon.env, check=True, capture_output=True
        )

    run = *run_arguments(project, "hi"), "--worktree", "fix-it"
    assert "not in a git checkout" in daemon.cli(*run).stderr
    git("init")
    git("commit", "--allow-empty", "-m", "First")
    assert "names no commit" in daemon.cli(*run, "--base", "nowhere").stderr
    assert daemon.cli(*run).stdout == "<hi>\n"
    (project.path.parent / "work.patch").write_text(daemon.cli("diff", "fix-it").stdout)
    git("apply", "../work.patch")
    assert project.heard("session/prompt")
    refused = daemon.cli("rm", "fix-it")
    assert refused.returncode == 1 and "not committed" in refused.stderr and "--force" in refused.stderr
    assert daemon.cli("rm", "--force", "fix-it").returncode == 0


def test_fork_and_import_begin_with_a_history(daemon):
    session = daemon.session()
    session.run("remember me")
    fork = as_json(daemon, "fork", session.id, "--provider", "demo")
    assert (fork["provider"], fork["forkedFrom"]) == ("demo", session.id)
    conversation = session.get()["agentSessionId"]
    session.call("session.delete")
    imported = daemon.cli("import", "--provider", "scripted", conversation, cwd=session.project.path).stdout
    assert daemon.cli("logs", imported.strip()).stdout == "\n> remember me\n\n<remember me>\n"


def test_url_needs_a_token_of_its_own_and_starts_nothing(daemon, unstarted):
    session, token = daemon.session(), unstarted.folder / "token"
    token.write_text(f"\ufeff{daemon.token}\r\n")
    assert session.id in unstarted.cli("--url", daemon.url, "ls", "--token-file", token).stdout
    env = unstarted.env | {"TURNKEEPER_URL": daemon.url, "TURNKEEPER_TOKEN": daemon.token}
    assert unstarted.cli("send", session.id, "hi", env=env).stdout == "<hi>\n"
    wrong = unstarted.cli("ls", env=env | {"TURNKEEPER_TOKEN": "wrong"})
    assert wrong.returncode == 3 and "401" in wrong.stderr
    assert daemon.cli("ls", "--url", daemon.url).returncode == 2
    assert unstarted.cli("ls", "--url", "localhost", env=env).returncode == 2
    assert not (unstarted.home / "journal.db").exists()


def test_completion_offers_commands_and_ids_and_starts_no_daemon(daemon, unstarted):
    def offered(home, *words):
        script = """
            eval "$(turnkeeper completion bash)"
            tab() { local COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _turnkeeper_completion turnkeeper; }
            tab turnkeeper "$@"; echo "${COMPREPLY[@]}"
        """
        env = home.env | {"PATH": f"{Path(sys.executable).parent}:{home.env['PATH']}"}
        return subprocess.check_output(["bash", "-c", script, "-", *words], env=env, text=True).split()

    session = daemon.session()
    assert offered(daemon, "appr") == ["approvals", "approve"]
    assert offered(daemon, "attach", session.id[:7]) == [session.id]
    assert offered(unstarted, "attach", "") == [] and not (unstarted.home / "journal.db").exists()


@pytest.mark.parametrize("padding", ["x" * 600_000, [["x" * 4000] * 100] * 2], ids=["clipped", "bare"])
@pytest.mark.slow
def test_approval_that_the_session_abridges_is_shown_whole(daemon, padding):
    session = daemon.session()
    session.start(["ask", "Tidy up", {"rawInput": {"command": [padding, "rm -rf build"]}}])
    until(lambda: session.get()["approvals"])
    assert session.get()["approvals"][0]["abridged"]
    for argv in (["approvals"], ["approvals", "--json"], ["logs"]):
        assert "rm -rf build" in daemon.cli(*argv, session.id).stdout
    for argv in (["wait", session.id], ["send", session.id, "next"]):
        with launch(daemon, *argv) as command:
            said = read_until(command.stderr, "turnkeeper deny")
            command.kill()
        assert "rm -rf build" in said
    assert "rm -rf build" in daemon.cli("deny", session.id).stdout


def test_reader_that_leaves_changes_neither_the_work_nor_the_status(daemon, unstarted):
    first, second = daemon.session(), daemon.session()
    first.ended(first.start(["fail", -32000, "no"]))
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as unread:
        for home, argv, status in [
            (daemon, ["wait", first.id], 1),
            (daemon, ["rm", first.id, second.id], 0),
            (daemon, ["inspect", second.id], 1),
            (unstarted, ["daemon", "status"], 3),
        ]:
            done = subprocess.run([*COMMAND, *argv], env=home.env, stdout=unread, timeout=PATIENCE)
            assert done.returncode == status, argv


def test_closed_stdout_and_stderr_are_no_fault(daemon):
    for closing in (">&-", "2>&-", "<&- >&- 2>&-"):
        argv = ["/bin/sh", "-c", f'"$@" {closing}', "sh", *COMMAND, "ls"]
        done = subprocess.run(argv, env=daemon.env, capture_output=True, timeout=PATIENCE)
        assert (done.returncode, done.stderr) == (0, b"")


def test_logs_follows_a_session_until_it_is_archived(daemon):
    session = daemon.session()
    session.begin()
    with launch(daemon, "logs", "-f", session.id) as logs:
        assert logs.stdout.readline()
        session.call("session.archive")
        assert logs.wait(PATIENCE) == 0 and "Stopped" in logs.stdout.read()


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_completion_loads_in_a_zsh_that_has_none_set_up(unstarted):
    script = unstarted.cli("completion", "zsh").stdout + "\nprint $_comps[turnkeeper]"
    argv = [shutil.which("zsh"), "-fc", 'eval "$1"', "zsh", script]
    done = subprocess.run(argv, env=unstarted.env, text=True, capture_output=True, timeout=PATIENCE)
    assert (done.stdout, done.stderr) == ("_turnkeeper_completion\n", "")


def test_wss_carries_a_turn_and_each_mistake_says_its_fix(tmp_path, daemon):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pair.pem")
    with Daemon(tmp_path, server='tls_certificate = "~/pair.pem"') as secure:
        env = secure.env | {"TURNKEEPER_URL": secure.url, "TURNKEEPER_TOKEN": secure.token}
        trusting = env | {"SSL_CERT_FILE": str(tmp_path / "authority.pem")}
        assert secure.cli(*run_arguments(secure.project(), "hi"), env=trusting).stdout == "<hi>\n"
        for url, fix in [
            (secure.url, "SSL_CERT_FILE"),
            (secure.url.replace("wss", "ws"), "by wss://"),
            (daemon.url, "--token-file"),
        ]:
            result = secure.cli("ls", "--url", url, env=env)
            assert result.returncode == 3 and fix in result.stderr


@pytest.mark.slow
def test_table_leaves_out_old_sessions_unless_they_are_awake_and_scripts_get_all(own_daemon):
    awake, asleep = own_daemon.session(), own_daemon.session()
    asleep.call("session.suspend")
    own_daemon.stop()
    with contextlib.closing(sqlite3.connect(own_daemon.home / "journal.db")) as database, database:
        for number in range(100):
            for sql in (
                "INSERT INTO sessions SELECT NULL, ?, provider, cwd, key, '', NULL, profile "
                "FROM sessions WHERE id = ?",
                "INSERT INTO snapshots SELECT ?, label, dormant, activity, 0 FROM snapshots WHERE session=?",
            ):
                database.execute(sql, [f"{number:012}", asleep.id])
    own_daemon.start().attach(awake).run("hello")
    listed = own_daemon.cli("ls")
    assert awake.id in listed.stdout and asleep.id not in listed.stdout and "--all" in listed.stderr
    assert all(asleep.id in own_daemon.cli("ls", option).stdout for option in ("--all", "--json", "--quiet"))
