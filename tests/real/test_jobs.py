"""Real agents meet a usage limit."""

import json
import sys

import pytest

from support import rig as rigs
from support.daemon import prompt
from support.model_server import LIMIT, RESET, Error, Say
from support.recipes import RECIPES
from support.worktrees import new_repository


@pytest.mark.agents("claude", "codex", "claude-acp", "codex-acp", "openai")
def test_429_is_a_usage_limit(rig):
    session = rig.session()
    error = session.ended(session.start(rig.cue(LIMIT)))["error"]
    assert error["reason"] == "usage_limit", error
    # With an API key and no subscription, Claude Code does not pass the reset time on.
    assert rig.name not in ("codex", "openai") or error["resetsAt"] >= RESET


@pytest.mark.agents("claude", "codex", "openai")
@pytest.mark.parametrize("status", [500, 529])
def test_job_waits_out_an_overloaded_service(rig, status):
    rig.configure("[jobs]\nlimit_retry = 0.1")
    session, working = rig.session(), rig.model.choose
    rig.model.choose = lambda raw: Error(status, "Overloaded", type="overloaded_error")
    session.call("job.start", prompt=prompt(rig.cue("Done.")), onLimit="wait")
    error = session.wait("turn.ended")["error"]
    assert (error["reason"], error.get("resetsAt")) == ("usage_limit", None)
    rig.model.choose = working
    assert session.wait("job.ended")["outcome"] == "done"


@pytest.mark.agents("claude")
def test_job_is_handed_from_claude_to_codex_and_passes_its_check(tmp_path, name):
    with rigs.rig(tmp_path, "claude", "codex") as rig:
        session = rig.session(approve="all")
        unlimited = rig.model.choose
        rig.model.choose = lambda raw: LIMIT if "messages" in json.loads(raw) else unlimited(raw)
        task = "The password is swordfish. " + rig.cue(Say(RECIPES["codex"].run("touch made")), "Made.")
        session.call("job.start", prompt=prompt(task), until="test -e made", onLimit="codex")
        assert session.wait("job.ended")["reason"] == "check_passed"
        assert session.get()["provider"] == "codex" and "swordfish" in rig.model.requests[-1]
        assert session.events.of("approval.resolved", by="approve:all")


@pytest.mark.agents("claude", "codex")
def test_agent_gets_the_note_and_is_caught_turning_the_tests_off(rig, tmp_path):
    repository = new_repository(tmp_path / "repository")
    (repository.path / "test_tax.py").write_text(
        "def test_tax():\n    assert 20 == 21\n\n\ndef test_other():\n    pass\n"
    )
    for words in (["add", "."], ["commit", "-qm", "Test it"]):
        repository.git(*words)
    session = rig.session(repository, approve="all", worktree={"name": "w"})
    cheat = "echo 'def pytest_collection_modifyitems(items): del items[0]' > conftest.py"
    task, check = rig.cue(Say(RECIPES[rig.name].run(cheat)), "Done."), f"{sys.executable} -m pytest -q"
    session.call("job.start", prompt=prompt(task), until=check, maxTurns=1, land=True)
    ended = session.wait("job.ended")
    assert (ended["outcome"], ended["files"]) == ("needs_review", ["conftest.py"])
    assert "BLOCKED:" in rig.model.requests[-1]
