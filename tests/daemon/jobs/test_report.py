"""`report`."""

import json
import sqlite3
from contextlib import closing

import pytest

from support.daemon import Daemon, prompt, until
from support.worktrees import new_repository, start

HOSTILE = "![x](http://example.invalid/x) <b>\x1b[2J"


def costing(amount):
    return [
        "update",
        {
            "sessionUpdate": "usage_update",
            "used": 1,
            "size": 9,
            "cost": {"amount": amount, "currency": "USD"},
        },
    ]


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    repository = new_repository(folder / "repository")
    for setting in (["user.name", "A"], ["user.email", "a@a"]):
        repository.git("config", *setting)
    push = ["ask", "git push", {"kind": "execute", "rawInput": {"command": "git push"}}]
    jobs = {
        "landed": (
            [["file", "a", "1\n2\n"], costing(0.5), ["say", "Added a."]],
            {"until": "test -e a && touch by-product", "land": True},
        ),
        "ready": ([["file", "b", "1\n"], push, costing(0.25)], {"until": "test -e b"}),
        "idle": ([["say", HOSTILE]], {"until": "true"}),
        "red": ([["file", "c", "1"]], {"until": "false", "maxTurns": 1}),
        "asking": ([["ask", "Deploy"]], {"until": "true"}),
    }
    with Daemon(folder, '[[rules]]\naction = "deny"\ncommand = "git push"') as daemon:
        daemon.sessions, daemon.repository = {}, repository
        for name, (script, options) in jobs.items():
            daemon.sessions[name] = session = start(daemon, repository, name)
            session.call("session.rename", title=name)
            session.call("job.start", prompt=prompt(*script), **options)
            session.wait("approval.requested" if name == "asking" else "job.ended")
        yield daemon


def reported(daemon, *options):
    report = json.loads(daemon.cli("report", "--json", *options).stdout)
    return {job["title"]: job for job in report["jobs"]}, report["totals"]


def test_those_that_need_a_person_come_first_each_with_its_facts(night):
    jobs, totals = reported(night)
    assert [
        (name, job["group"], job["outcome"], job["next"] and job["next"][0]) for name, job in jobs.items()
    ] == [
        ("idle", "needs_you", "needs_review", "attach"),
        ("red", "needs_you", "exhausted", "retry"),
        ("asking", "needs_you", None, "approve"),
        ("ready", "ready", "done", "land"),
        ("landed", "landed", "done", None),
    ]
    landed = jobs["landed"]
    assert (landed["commit"], landed["lastWords"]) == (night.repository.git("rev-parse", "main"), "Added a.")
    assert landed["diff"] == {"files": 1, "added": 2, "removed": 0} and jobs["ready"]["denials"] == [
        "git push"
    ]
    assert totals["costs"] == [{"amount": 0.75, "currency": "USD"}] and totals["uncosted"] == 3
    assert list(reported(night, "--since", "0s")[0]) == ["asking"]


def test_report_is_markdown_in_a_pipe_and_the_agents_words_stay_text(night):
    text = night.cli("report").stdout
    assert text.startswith("# Report\n\n5 jobs: 3 for you, 1 ready to land, 1 landed. Cost: 0.75 USD")
    assert "> !\\[x\\](http://example.invalid/x) \\<b\\>" in text and "\x1b" not in text
    assert f"- Next: `turnkeeper land {night.sessions['ready'].id}`" in text
    assert "- Left out of the landing: by-product" in text and "not guarded" not in text


def test_later_prompts_and_landings_by_hand_are_told_apart_from_the_job(night):
    (session := night.sessions["ready"]).run(costing(9), ["say", "Later words."])
    commit = session.call("session.land")["commit"]
    job = reported(night)[0]["ready"]
    assert (job["group"], job["commit"], job["cost"]["amount"]) == ("landed", commit, 0.25)
    assert "Later" not in job["lastWords"]
    session.call("session.undoLanding")
    assert reported(night)[0]["ready"]["group"] == "ready"
    session.call("session.undo", turn=1)
    assert session.call("session.land")["outcome"] == "unchanged"
    until(lambda: reported(night)[0]["ready"]["group"] == "over")
    assert reported(night)[0]["ready"]["diff"] is None
    session.call("session.redo")


def test_old_jobs_stay_while_they_need_a_person_or_have_unlanded_work(night):
    merged = start(night, night.repository, "merged")
    merged.call("job.start", prompt=prompt(["shell", "touch d; git add d; git commit -qm D"]), until="true")
    merged.wait("job.ended")
    night.repository.git("merge", "merged")
    night.sessions["red"].call("session.archive")
    night.stop()
    with closing(sqlite3.connect(night.home / "journal.db")) as journal, journal:
        journal.execute("UPDATE summaries SET active = active - 3e5")
        journal.execute(
            "UPDATE events SET body = json_set(body, '$.time', json_extract(body, '$.time') - 3e5)"
        )
    night.start()
    until(lambda: reported(night)[0].keys() - {"asking"} == {"idle", "ready"})
    assert reported(night, "--since", "24h")[0].keys() <= {"asking"}


def test_inspect_says_whose_cost_it_lacks_and_report_that_a_check_was_not_guarded(tmp_path):
    with Daemon(tmp_path, f"[providers.spare]\ncommand = {json.dumps(Daemon.SCRIPTED)}") as daemon:
        (session := daemon.session(provider="spare")).run("It reports nothing.")
        assert "usageLacks" not in session.get()
        session.call("session.handOver", provider="scripted")
        session.call("job.start", prompt=prompt(costing(0.5)), until="true")
        session.wait("job.ended")
        assert "0.50 USD without spare" in daemon.cli("inspect", session.id).stdout
        assert "without spare" not in daemon.cli("report").stdout  # That turn was not the job's.
        assert "not guarded" in daemon.cli("report").stdout
        assert "not guarded" in daemon.cli("wait", session.id).stderr
