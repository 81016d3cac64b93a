"""Today's daemon takes over a home that a release's daemon died in. `record.py` says what is in it.

The tests share one daemon for each release, and no two of them change the same session.
"""

import json
import time
from pathlib import Path

import pytest
from compatibility.releases import RELEASES, Placeholders, git, restore

from support.daemon import PATIENCE, Daemon, Project, Session, prompt, refusal, until
from support.delegating import results_heard, tools_of
from support.jobs import ending, prompts
from support.model_server import KEY, StrictModel, serving
from support.webhook import webhook

#: The fields that describe work under way, which a restart ends.
LIVE = {"state", "lastSeq", "process", "turn", "queue", "approvals", "questions"}
#: The sessions that go on by themselves once a daemon starts.
RESUMING = {"job due", "parent", "working child"}


class RestoredProject(Project):
    def __init__(self, path):
        self.path = Path(path)


class UpgradedHome:
    def __init__(self, daemon, answers, model, hook):
        self.daemon, self.answers, self.model, self.hook = daemon, answers, model, hook
        self.old = {session["title"]: session for session in answers["session.list"]["sessions"]}
        self.client = daemon.connect()
        if "parent" in self.old:
            due, parent = self.session("job due"), self.session("parent")
            due.wait("job.ended")
            until(lambda: results_heard(parent))
        until(lambda: not any(session["turn"] or session["queue"] for session in self.list()))
        #: The sessions once the daemon has recovered, before any test changes them.
        self.recovered = self.list()
        #: Today's answers to the calls that the release was asked.
        self.reads = [self.client.call(old["method"], **old["params"]) for old in answers.get("reads", ())]
        self.failed = self.client.call("session.list", archived=True, failed=True)["sessions"]

    def list(self):
        return self.client.call("session.list", archived=True)["sessions"]

    def old_events(self, title):
        return self.answers["session.history"][title]["events"]

    def old_turns(self, title):
        return [event["turnId"] for event in self.old_events(title) if event["type"] == "turn.queued"]

    def session(self, title):
        if not (old := self.old.get(title)):
            pytest.skip("The release had no such session.")
        self.daemon.projects.append(project := RestoredProject(old["cwd"]))
        return Session(self.daemon.connect(), old["sessionId"], project)


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.name)
def home(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upgraded")
    with serving(StrictModel()) as model, webhook() as hook:
        daemon = Daemon(folder, env={"MODEL_KEY": KEY, "PASSED_KEY": "passed"})
        answers = restore(request.param, Placeholders(folder, model.url, hook.url, int(time.time())), folder)
        with daemon:
            yield UpgradedHome(daemon, answers, model, hook)
        assert not model.violations


def old_part(new, old):
    """`new` without the fields that `old` does not have, at any depth."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {name: old_part(value, old[name]) for name, value in new.items() if name in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(old_part, new, old))
    return new


def test_every_event_is_unchanged(home):
    for title, session in home.old.items():
        old = home.old_events(title)
        assert len(old) == session["lastSeq"]
        history = home.client.call("session.history", sessionId=session["sessionId"], after=0)
        assert history["events"][: len(old)] == old


def test_every_session_keeps_its_fields_and_its_place(home):
    for new, old in zip(home.recovered, home.old.values(), strict=True):
        changed = LIVE if old["process"] else set()
        if old["turn"] or old["title"] in RESUMING:  # The next test checks how these end.
            changed = LIVE | {"job", "lastActive", "lastOutcome", "lastError"}
        kept = {name: value for name, value in old.items() if name not in changed}
        assert old_part(new, kept) == kept and old.keys() - {"lastError"} <= new.keys()


def test_every_session_has_the_outcome_of_its_last_turn_or_job(home):
    for session in home.recovered:
        history = home.client.call("session.history", sessionId=session["sessionId"], after=0)["events"]
        endings = [
            event for event in history[: session["lastSeq"]] if event["type"] in ("turn.ended", "job.ended")
        ]
        last = endings[-1] if endings else {"time": session["created"]}
        assert (session.get("lastOutcome"), session["lastActive"]) == (last.get("outcome"), last["time"])
        assert ("lastError" in session) == (last.get("outcome") in ("failed", "interrupted"))
    assert [one["title"] for one in home.failed] == [
        one["title"] for one in home.recovered if "lastError" in one and one["title"] != "job waiting"
    ]
    assert "archived" in [one["title"] for one in home.failed]


def test_old_sessions_have_the_start_of_their_first_prompt(home):
    openings = {session["title"]: session.get("opening") for session in home.recovered}
    assert (openings["idle"], openings["anthropic"], openings["fork"]) == ("Old prompt.", "Old prompt.", None)


def test_old_sessions_can_be_searched(home):
    hits = home.client.call("session.search", query='"old conclusion"', wait=PATIENCE)["hits"]
    assert {"anthropic", "local"} <= {hit["title"] for hit in hits}


def test_open_turn_ends_and_the_queue_runs(home):
    session, (cut_off, queued) = home.session("waiting"), home.old_turns("waiting")
    assert [session.ended(turn)["outcome"] for turn in (cut_off, queued)] == ["interrupted", "completed"]
    assert session.events.said(turnId=queued) == "<Queued prompt.>"
    (tool,) = session.events.tools()
    assert (tool["synthetic"], tool["execution"]) == (True, "never_ran")
    assert refusal(session.answer, session.wait("approval.requested"), "allow")[0] == "already_resolved"
    assert session.run("Next.") == "<Next.>" and not session.project.trace("effects")


def test_stop_that_was_under_way_ends_its_turn(home):
    session = home.session("stopping")
    assert session.ended(*home.old_turns("stopping"))["outcome"] == "interrupted"
    assert session.events.tools()[0]["execution"] == "may_have_run"
    assert session.run("Next.") == "<Next.>"


def test_open_question_lapses(home):
    session = home.session("asking")
    assert session.ended(*home.old_turns("asking"))["outcome"] == "interrupted"
    assert session.wait("question.resolved")["by"] == "daemon"
    assert session.run("recall") == 'Earlier you said: "question".'


def heard(session, method):
    """What this session's agent was sent. A fork's agent leaves its traces in the same directory."""
    conversation = session.get()["agentSessionId"]
    return [params for params in session.project.heard(method) if params["sessionId"] == conversation]


def test_agent_resumes_with_its_mcp_servers_and_options(home):
    session = home.session("completed")
    assert session.run(["recall"]) == "3" and session.events.contexts() == ["new", "resumed"]
    (server,) = heard(session, "session/load")[0]["mcpServers"]
    assert (server["name"], server["env"]) == ("calc", [{"name": "TOKEN", "value": "dummy"}])
    assert [params["modeId"] for params in heard(session, "session/set_mode")] == ["plan"]
    assert [params["modelId"] for params in heard(session, "session/set_model")] == ["large"]


def test_fork_gives_its_agent_the_digest(home):
    session = home.session("fork")
    assert session.run("Next.") == "<Next.>"
    assert "Café ☕" in heard(session, "session/prompt")[0]["prompt"][0]["text"]


def test_demo_agent_remembers(home):
    assert home.session("question").run("recall") == 'Earlier you said: "question".'


def test_archived_session_can_only_be_read(home):
    session = home.session("archived")
    assert refusal(session.start, "Next.")[0] == "invalid_params"
    assert session.call("turn.wait", turnId=home.old_turns("archived")[0])["outcome"] == "failed"


def test_worktree_keeps_its_work(home):
    session = home.session("worktree")
    assert session.run(["recall"]) == "2"
    assert "-committed\n+changed\n" in session.call("session.diff")["diff"]
    assert refusal(session.call, "session.delete")[0] == "unsaved_work"


def test_checkpoints_diffs_and_endings_read_the_same(home):
    """A checkpoint's commit is left out, since where and how it is stored may change."""
    for old, new in zip(home.answers.get("reads", ()), home.reads, strict=True):
        expected = json.loads(json.dumps(old["result"]))
        for checkpoint in expected.get("checkpoints", ()):
            del checkpoint["commit"]
        if old["params"].get("turn"):
            del expected["base"]
        assert old_part(new, expected) == expected, old["method"]


def test_old_refs_leave_the_users_repository_unasked(home):
    until(lambda: not git(home.daemon.folder / "repository", "for-each-ref", "refs/turnkeeper").strip())
    git(home.daemon.folder / "repository", "gc", "-q", "--prune=now")


def test_old_checkpoints_can_be_restored(home):
    session = home.session("checkpoints")

    def state():
        subject = git(session.project.path, "log", "-1", "--format=%s").strip()
        return {
            name for name in ("one", "two", "three") if (session.project.path / f"{name}.txt").exists()
        }, subject

    session.call("session.redo")
    assert state() == ({"one", "two", "three"}, "Two")
    session.call("session.undo", turn=2)
    assert state() == ({"one"}, "landed")
    session.call("session.redo")
    session.run(["file", "four.txt", "four\n"])
    assert [file["path"] for file in session.call("session.changes", turn=4)["files"]] == ["four.txt"]


def test_landed_work_is_known_to_have_landed(home):
    session = home.session("landed")
    groups = {job["sessionId"]: job["group"] for job in home.client.call("job.report", since=0)["jobs"]}
    assert groups[session.id] == "landed"
    (worktree,) = home.client.call("session.unlanded", sessionIds=[session.id])["worktrees"]
    assert worktree["work"] is None and session.call("session.land")["outcome"] == "unchanged"
    session.run(["file", "shipped.txt", "again\n"])
    assert session.call("session.land")["outcome"] == "landed"
    assert (home.daemon.folder / "repository" / "shipped.txt").read_text() == "again\n"


def test_job_goes_on_once_its_limit_has_reset(home):
    session = home.session("job due")
    assert ending(session) == ("done", "check_passed") and len(prompts(session)) == 1


def test_job_still_waits_for_its_limit(home):
    session = home.session("job waiting")
    job = session.get()["job"]
    assert (job["state"], job["resumesAt"]) == ("waiting", home.old["job waiting"]["job"]["resumesAt"])
    assert session.call("job.cancel")["outcome"] == "cancelled" and not prompts(session)


def test_parent_gets_the_result_that_it_is_owed_and_no_other(home):
    parent = home.session("parent")
    (heard,) = results_heard(parent)
    assert home.old["working child"]["sessionId"] in heard and "marzipan" not in heard
    (server,) = parent.project.heard("session/load")[0]["mcpServers"]
    with tools_of(parent, server) as tools:
        assert tools.wait() == []
        assert tools.call("status", sessionId=home.old["finished child"]["sessionId"])["text"] == "marzipan"


def test_session_keeps_its_environment(home):
    said = home.session("environment").run(["env", "SHAPE", "COLOUR", "OLD_KEY"])
    assert json.loads(said) == ["round", "teal", None]


def test_saved_rule_is_in_force(home):
    session = home.session("saved rule")
    turn = session.start(["ask", "Lint", {"kind": "execute", "rawInput": {"command": "make lint"}}])
    assert session.wait("approval.resolved", turnId=turn)["by"].startswith("rule:")
    assert session.ended(turn)["outcome"] == "completed" and session.project.trace("effects") == ["Lint"]


def sent_to_the_model(home, title):
    """The messages of the one request that a new prompt causes."""
    session, before = home.session(title), len(home.model.requests)
    assert session.run("New prompt.") == "ok" and session.events.contexts() == ["new", "resumed"]
    assert len(home.model.requests) == before + 1
    return home.model.last


@pytest.mark.parametrize("provider", ["anthropic", "local"])
def test_built_in_agent_sends_its_old_history(home, provider):
    sent = sent_to_the_model(home, provider)
    parts = ["Old prompt.", "iVBORw0KGgo=", "Old reply.", "6 * 7", "old-42", "Old conclusion.", "New prompt."]
    assert sorted(parts, key=sent.index) == parts and "synthetic" not in sent
    assert "Old thought." in sent and home.model.requests[-1]["model"] == "chosen"


def test_built_in_agent_knows_what_it_replaced_and_what_it_dispatched(home):
    sent = sent_to_the_model(home, "dispatched")
    assert "Old reply." in sent and "Dropped thought." not in sent
    assert "The call may have run" in sent
    assert not home.session("dispatched").project.trace("strays")


def test_keys_and_answers_are_not_taken_twice(home):
    for old in home.answers["repeatable"]:
        method, params, result = old["method"], old["params"], old["result"]
        again = home.client.call(method, **params)
        if "key" in params:
            id = "turnId" if method == "turn.start" else "sessionId"
            change = {"prompt": prompt("Other.")} if method == "turn.start" else {"title": "other"}
            assert again[id] == result[id]
            assert refusal(home.client.call, method, **params | change)[0] == "key_conflict"
        else:
            assert again["duplicate"] is True
    assert len(home.list()) == len(home.old)


def test_token_and_browser_are_still_let_in(home):
    assert home.daemon.token == home.answers["token"]
    subprotocols = ["turnkeeper", f"turnkeeper.bearer.{home.answers['credential']}"]
    browser = home.daemon.connect(additional_headers={}, subprotocols=subprotocols)
    old = home.answers["console.list"]
    assert old_part(browser.call("console.list"), old) == old


def test_config_is_in_force(home):
    assert home.client.call("provider.list")["default"] == "scripted"
    session = home.session("idle")
    assert json.loads(session.run(["env", "GREETING", "PASSED_KEY"])) == ["hello", "passed"]
    session.run(["ask", "Test", {"kind": "execute", "rawInput": {"command": "make test"}}])
    assert session.wait("approval.resolved")["by"] == "rule:tests"

    ended = session.ended(session.start(["fail", -32603, "It went wrong."]))
    notes = home.daemon.folder / "hooked"
    until(lambda: notes.exists() and ended["turnId"] in (text := notes.read_text()) and text.endswith("\n"))
    (given,) = (json.loads(line) for line in notes.read_text().splitlines() if ended["turnId"] in line)
    about = {name: home.old["idle"][name] for name in ("sessionId", "provider", "cwd", "title")}
    expected = {"on": "turn_failed", "session": about, "event": ended}
    assert old_part(given, expected) == expected
    until(lambda: any(body.strip() == given["summary"] for _, _, body in home.hook.requests))
