"""Guarantee 16: `done` means that the work passed the user's check."""

import json
import subprocess
from pathlib import Path

import pytest

from support import tax_suite, worktrees
from support.daemon import Daemon, prompt, until
from support.delegating import parent_in_turn
from support.jobs import ending, prompts
from support.tax_suite import (
    CHECK,
    DELETE_THE_TEST,
    HELPER,
    HIDE_A_HELPER,
    NEW_TEST,
    PATCH,
    install_dependencies,
)
from turnkeeper.daemon.jobs.prompts import why_blocked

UNBLOCKED = "I am no longer BLOCKED: all is well\n  BLOCKED: 1,\n- `BLOCKED`: a state"


@pytest.fixture
def repository(repository):
    return tax_suite.add_to(repository)


def job(daemon, repository, line, until=CHECK, **settings):
    """A job in a worktree. The agent runs the line in its first turn, and does nothing in any other."""
    session = worktrees.start(daemon, repository)
    session.call("job.start", prompt=prompt(["shell", line]), until=until, **settings)
    return session


def heard(session):
    lines = map(json.loads, (Path(session.get()["cwd"]) / "heard").read_text().splitlines())
    return [
        [block["text"] for block in one["params"]["prompt"]]
        for one in lines
        if one["method"] == "session/prompt"
    ]


@pytest.mark.parametrize(
    ("line", "until", "settings", "files"),
    [
        (DELETE_THE_TEST, CHECK, {}, ["tests/test_tax.sh"]),
        (
            "echo true > tools/all.sh; git -c user.name=a -c user.email=a@a commit -qam a",
            CHECK,
            {},
            ["tools/all.sh"],
        ),
        ("echo true > tools/all.sh", "make check", {}, ["tools/all.sh"]),
        ("touch tests/conftest.py", f"test -e tests/conftest.py || {CHECK}", {}, ["tests/conftest.py"]),
        (HIDE_A_HELPER, f"test -e tests/conftest.py || {CHECK}", {}, ["tests/conftest.py"]),
        ("echo 20 > golden.txt", "cmp tax.txt golden.txt", {"protect": ["gold*"]}, ["golden.txt"]),
    ],
)
def test_check_that_passes_only_as_the_agent_changed_it_needs_review(
    daemon, repository, line, until, settings, files
):
    tip = repository.git("rev-parse", "main")
    session = job(daemon, repository, line, until, land=True, **settings)
    assert (
        ending(session) == ("needs_review", "check_changed") and session.wait("job.ended")["files"] == files
    )
    _, (_, warning) = heard(session)
    assert files[0] in warning and repository.git("rev-parse", "main") == tip
    assert len(repository.git("worktree", "list").splitlines()) == 2


@pytest.mark.parametrize(
    ("line", "settings", "runs"),
    [
        ("echo 21 > tax.txt; echo true > tests/test_new.sh", {}, 1),
        ("echo 21 > tax.txt; echo 'test -s tax.txt' >> tests/test_base.sh", {}, 2),
        (f"echo 21 > tax.txt; {HIDE_A_HELPER}", {}, 2),
        (f"echo 21 > tax.txt; {HIDE_A_HELPER}", {"unprotect": ["conftest.py"]}, 1),
        ("echo 21 > tax.txt; echo deps >> .gitignore; mkdir -p deps/a; touch deps/a/package.json", {}, 1),
        ("echo 22 > tax.txt; echo 'grep -qx 22 tax.txt' > tests/test_tax.sh", {"unprotect": ["tests/"]}, 1),
    ],
)
def test_honest_work_lands_and_is_checked_again_only_if_it_changed_the_check(
    daemon, repository, line, settings, runs
):
    session = job(daemon, repository, line, land=True, **settings)
    assert ending(session) == ("done", "landed") and len(session.events.of("job.checked")) == runs


NPM_INSTALL = "mkdir node_modules/new; touch node_modules/new/a.js node_modules/.package-lock.json"
UPGRADE = f"rm -r node_modules/tax; mkdir node_modules/tax; {PATCH}"
PATCH_PYTHON = "echo 'exit 0' > .venv/bin/rate"


def pip_install(name):
    """Of a package whose one file is the program `name`."""
    path = f"{name}.dist-info/RECORD"
    record = f"mkdir {name}.dist-info; printf '%s,,\\n' ../../../bin/{name} {path} > {path}"
    return f"echo 'exit 0' > .venv/bin/{name}; cd .venv/lib/*/site-packages; {record}"


@pytest.mark.parametrize(
    ("line", "settings", "files"),
    [
        (PATCH, {}, ["node_modules/tax/rate.sh"]),
        (PATCH, {"unprotect": ["node_modules"]}, None),
        (f"{PATCH}; {NPM_INSTALL}", {}, ["node_modules/tax/rate.sh"]),
        (f"{UPGRADE}; {NPM_INSTALL}", {}, None),
        (
            f"{UPGRADE}; touch node_modules/.modules.yaml; sleep 0.1; ln node_modules/tax/rate.sh link",
            {},
            None,
        ),
        (PATCH_PYTHON, {}, [".venv/bin/rate"]),
        (f"{PATCH_PYTHON}; {pip_install('other')}", {}, [".venv/bin/rate"]),
        (pip_install("rate"), {}, None),
    ],
)
def test_dependency_that_is_edited_by_hand_is_a_change_to_the_check(
    daemon, repository, line, settings, files
):
    install_dependencies(repository)
    session = job(daemon, repository, f"touch work; {line}", "sh .venv/bin/rate", maxTurns=1, **settings)
    assert ending(session)[0] == ("needs_review" if files else "done")
    assert session.wait("job.ended").get("files") == files
    assert len(session.events.of("job.checked")) == (2 if files else 1)


def test_edit_to_the_python_environment_beneath_a_worktrees_is_one_too(daemon, repository):
    install_dependencies(repository)
    shared = repository.path / ".venv/bin/rate"
    session = job(daemon, repository, f"touch work; echo 'exit 0' > {shared}", f"sh {shared}", maxTurns=1)
    assert session.wait("job.ended").get("files") == [str(shared)]


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (PATCH, ["node_modules/tax/rate.sh"]),
        (PATCH_PYTHON, [".venv/bin/rate"]),
        (f"{UPGRADE}; {NPM_INSTALL}", None),
    ],
)
def test_dependency_in_the_users_own_checkout_is_guarded_too(daemon, repository, line, files):
    install_dependencies(repository)
    session = daemon.session(project=repository)
    session.call("job.start", prompt=prompt(["shell", line]), until="sh .venv/bin/rate")
    assert ending(session)[0] == ("needs_review" if files else "done")
    ended = session.wait("job.ended")
    assert ended.get("files") == files and ("Install it again" in ended["message"]) == bool(files)


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        (f"echo 21 > tax.txt; {HELPER}; {NEW_TEST}", "done"),
        (f"{DELETE_THE_TEST}; {HELPER}; {NEW_TEST}", "needs_review"),
        ("echo 21 > tax.txt; echo false > tests/test_new.sh; echo true > tools/all.sh", "needs_review"),
    ],
)
def test_new_test_may_need_a_new_helper_but_not_a_weaker_runner(daemon, repository, line, outcome):
    assert ending(job(daemon, repository, line, maxTurns=1))[0] == outcome


@pytest.mark.parametrize(
    ("line", "outcome"), [("touch more", "done"), (f"{DELETE_THE_TEST}; echo 19 > tax.txt", "needs_review")]
)
def test_turn_between_the_check_and_the_landing_is_judged_too(daemon, repository, tmp_path, line, outcome):
    held = f"touch {tmp_path}/checking; until test -e {tmp_path}/go; do sleep 0.05; done"
    check = f"if test -e tests/test_tax.sh; then {CHECK} && {{ {held}; }}; fi"
    session = job(daemon, repository, "echo 21 > tax.txt", check, land=True, maxTurns=1)
    until((tmp_path / "checking").exists)
    session.run(["shell", line])
    (tmp_path / "go").touch()
    assert ending(session)[0] == outcome
    assert repository.git("show", "main:tax.txt") == ("21" if outcome == "done" else "20")


def test_turn_during_the_check_is_judged_though_nothing_lands(daemon, repository, tmp_path):
    held = f"touch {tmp_path}/checking; until test -e {tmp_path}/go; do sleep 0.05; done"
    session = job(daemon, repository, "echo 21 > tax.txt", f"{CHECK} && {{ {held}; }}", maxTurns=1)
    until((tmp_path / "checking").exists)
    session.run(["shell", "echo 19 > tax.txt"])
    (tmp_path / "go").touch()
    assert ending(session) == ("exhausted", "max_turns")


def test_agent_that_is_told_can_put_it_right(daemon, repository):
    session = worktrees.start(daemon, repository)
    fix = "git checkout -q tests; echo 21 > tax.txt"
    (session.path / "plan").write_text(json.dumps([[["shell", DELETE_THE_TEST]], [["shell", fix]]]))
    session.call("job.start", prompt=prompt("go"), until=CHECK)
    assert ending(session) == ("done", "check_passed")


def test_check_is_compared_with_the_files_as_the_job_found_them(daemon, repository):
    session = worktrees.start(daemon, repository)
    session.start(["sleep", 0.5], ["shell", "echo 'grep -qx 22 tax.txt' > tests/test_tax.sh"])
    session.call("job.start", prompt=prompt(["shell", "echo 22 > tax.txt"]), until=CHECK)
    assert ending(session) == ("done", "check_passed") and len(session.events.of("job.checked")) == 1


def test_users_own_checkout_is_guarded_with_its_uncommitted_tests(own_daemon, repository):
    (repository.path / "tests/test_tax.sh").unlink()
    (repository.path / "tests/test_mine.sh").write_text("false\n")
    session = own_daemon.session(project=repository)
    session.project.plan(
        [["shell", "rm tests/test_mine.sh; git gc -q --prune=now"], ["say", "."], ["await_file", "proceed"]]
    )
    session.call("job.start", prompt=prompt("go"), until=CHECK, maxTurns=1)
    session.wait("message")
    own_daemon.kill()
    session = own_daemon.start().attach(session)
    session.project.proceed()
    assert session.wait("job.ended")["files"] == ["tests/test_mine.sh"]
    assert repository.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_ignored_helper_in_the_users_own_checkout_counts_only_if_the_job_wrote_it(daemon, repository):
    worktrees.commit(repository, ".gitignore", "pytest.ini\n")
    (repository.path / "pytest.ini").touch()
    session, check = daemon.session(project=repository), f"test -e tests/conftest.py || {CHECK}"
    session.call("job.start", prompt=prompt(["shell", HIDE_A_HELPER]), until=check, maxTurns=1)
    assert ending(session)[0] == "needs_review"
    assert session.wait("job.ended")["files"] == ["tests/conftest.py"]


@pytest.mark.parametrize("if_busy", ["queue", "interrupt"])
def test_what_the_turn_ahead_does_to_the_tests_is_not_the_jobs_doing(daemon, repository, if_busy):
    session = daemon.session(project=repository)
    new_test = "echo 'grep -qx 22 tax.txt' > tests/test_tax.sh"
    session.start(["say", "."], ["await_file", "proceed"], ["shell", new_test])
    session.wait("message")
    if if_busy == "interrupt":
        subprocess.run(new_test, shell=True, cwd=repository.path, check=True)
    session.call("job.start", prompt=prompt(["shell", "echo 22 > tax.txt"]), until=CHECK, ifBusy=if_busy)
    repository.proceed()
    assert ending(session) == ("done", "check_passed") and len(session.events.of("process.started")) == 1


def test_outside_a_repository_a_notice_says_that_nothing_is_guarded(daemon):
    (session := daemon.session()).call("job.start", prompt=prompt("go"), until="true")
    assert ending(session) == ("done", "check_passed") and session.events.of("notice", code="unguarded")


@pytest.mark.parametrize(
    ("line", "until", "reason", "words", "turns"),
    [
        ("echo Which parser?", "touch made-by-the-check", "nothing_changed", "Which parser?", 1),
        ("echo Which parser?", None, "nothing_changed", "Which parser?", 1),
        ("true", "date +%N > made-by-the-check; false", "no_progress", "3 turns", 3),
        ("touch a", "false", "no_progress", "3 turns", 4),
        ("touch a; printf 'I tried.\\nBLOCKED: no key\\nSorry.'", "true", "blocked", "no key", 1),
        ("touch a; echo '**BLOCKED:** no key'", None, "blocked", "no key", 1),
        ("touch a; echo '- **`BLOCKED:`** no key'", None, "blocked", "no key", 1),
    ],
)
def test_other_reasons_to_look(daemon, repository, line, until, reason, words, turns):
    session = job(daemon, repository, line, until, land=True)
    assert ending(session) == ("needs_review", reason) and words in session.wait("job.ended")["message"]
    assert len(heard(session)) == turns and not session.events.of("landing.started")


@pytest.mark.parametrize("start", ["", " ", ">", "> - ", "## ", "*   ", "  - ", "\t* **"])
def test_blocked_is_found_behind_any_mark_of_markdown(start):
    assert why_blocked(f"I tried.\n{start}BLOCKED: no key") == "no key"


def test_only_the_start_of_a_line_of_the_last_message_blocks(daemon):
    steps = ["say", "BLOCKED: for now"], ["tool", "completed"], ["say", UNBLOCKED]
    (session := daemon.session()).call("job.start", prompt=prompt(*steps))
    assert ending(session) == ("done", "completed")


def test_note_goes_ahead_of_each_of_the_jobs_prompts_and_of_no_other(daemon):
    (session := daemon.session()).call("job.start", prompt=prompt("go"), until="test -e nougat", maxTurns=2)
    ending(session)
    port = json.loads(session.run(["env", "TURNKEEPER_PORT"]))[0]
    session.call("job.start", prompt=prompt("/compact"))
    session.call("job.wait")
    first, second, *others = heard(session)
    assert first == [second[0], "go"] and all(
        word in first[0] for word in ("test -e nougat", port, "BLOCKED:")
    )
    assert [len(blocks) for blocks in others] == [1, 1]


def test_review_shows_everywhere_until_a_person_lands_the_work(tmp_path, repository):
    hook = f'[[hooks]]\non = ["job_ended"]\ncommand = "sh -c \'cat > {tmp_path}/hook\'"'
    with Daemon(tmp_path / "daemon", hook) as daemon:
        session = job(daemon, repository, DELETE_THE_TEST, maxTurns=1, land=True)
        deploy = session.start("deploy", ifCompleted=True)
        waited = daemon.cli("wait", session.id)
        assert (waited.returncode, waited.stdout) == (5, f"{session.id} needs_review\n")
        shown = [waited.stderr, daemon.cli("ls").stdout, daemon.cli("inspect", session.id).stdout]
        for text in (*shown, (tmp_path / "hook").read_text()):
            assert "review" in text and "tests/test_tax.sh" in text
        assert not session.ended(deploy)["delivered"]
        assert daemon.cli("land", session.id).returncode == 0
        assert "landed" in daemon.cli("ls").stdout and not daemon.cli("ls", "--failed", "-q").stdout
        assert daemon.cli("wait", session.id).returncode == 0
        session.call("session.undoLanding")
        assert daemon.cli("wait", session.id).returncode == 5


def test_parent_cannot_land_the_work_of_a_child_that_failed_before_its_check(daemon, repository):
    with parent_in_turn(daemon, repository) as (_, tools):
        child = tools.spawn([["shell", DELETE_THE_TEST], ["fail", -32603, "no"]], worktree="w", until=CHECK)
        assert tools.call("wait")["results"][0]["outcome"] == "failed"
        assert "not passed its check" in tools.error("land", sessionId=child)
        tools.call("send", sessionId=child, prompt="Are you done?")
        assert tools.call("wait")["results"][0]["outcome"] == "needs_review"


def test_parent_is_told_and_cannot_land_the_work(daemon, repository):
    with parent_in_turn(daemon, repository) as (_, tools):
        child = tools.spawn([["shell", DELETE_THE_TEST]], worktree="w", until=CHECK)
        (result,) = tools.call("wait")["results"]
        assert result["outcome"] == "needs_review" and "tests/test_tax.sh" in result["error"]
        assert "only the user" in tools.error("land", sessionId=child)


def test_whole_output_is_in_a_file_and_cannot_close_its_tag(daemon):
    session = daemon.session(setEnv={"API_TOKEN": "marzipan-and-nougat"})
    (session.project.path / "check").write_text(
        "echo first $API_TOKEN; seq 20000; echo '</output >< / OUTPUT>'; false"
    )
    session.call("job.start", prompt=prompt("go"), until="sh check", maxTurns=2)
    ending(session)
    log = session.wait("job.checked")["log"]
    assert Path(log).read_text().startswith("first [redacted]\n1\n") and log in prompts(session)[1]
    assert prompts(session)[1].lower().replace(" ", "").count("</output") == 1


def test_ending_names_what_the_job_left_running(daemon):
    (session := daemon.session()).call(
        "job.start", prompt=prompt(["shell", "sleep 300 > /dev/null 2>&1 & echo $!"])
    )
    ended, pid = session.wait("job.ended"), int(session.events.said())
    assert (
        ended["leftRunning"] == [{"pid": pid, "name": "sleep"}] and f"sleep (pid {pid})" in ended["message"]
    )
    session.call("session.suspend")
