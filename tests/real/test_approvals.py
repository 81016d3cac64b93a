"""`approve` levels with each agent's own defaults."""

import pytest

from support import worktrees
from support.daemon import refusal
from support.model_server import Say
from support.recipes import RECIPES


def test_level_none_stops_the_agent_in_its_default_mode(rig):
    if not rig.recipe.asks:
        assert "never asks" in refusal(rig.daemon.session, provider=rig.name, approve="none")[1]
        return
    if rig.name == "opencode":
        settings = rig.daemon.folder / ".config/opencode/opencode.json"
        settings.write_text(settings.read_text().replace('{"bash": "ask"}', "{}"))
    session = rig.daemon.session(provider=rig.name, approve="none")
    session.ended(session.start(rig.cue(Say(rig.recipe.run("touch made")), "So be it.")))
    assert session.events.of("approval.resolved", by="approve:none")
    assert not (session.project.path / "made").exists()


@pytest.mark.agents("opencode")
@pytest.mark.parametrize("sandbox", [False, True], ids=["no sandbox", "sandbox"])
def test_mode_that_is_added_asks_and_keeps_the_users_denials(rig, sandbox):
    settings = rig.daemon.folder / ".config/opencode/opencode.json"
    settings.write_text(settings.read_text().replace('"ask"', '{"*": "allow", "touch mine": "deny"}'))
    project = rig.daemon.project()
    (project.path / "opencode.jsonc").write_text('{"permission": {"bash": {"touch ours": "deny",}}} // Ours')
    session = rig.daemon.session(project, "opencode", sandbox=sandbox, approve="ask")
    for name in ("mine", "ours"):
        session.run(rig.cue(Say(rig.recipe.run(f"touch {name}")), "So be it."))
    session.ended(rig.run(session, "touch asked"))
    assert [(project.path / name).exists() for name in ("mine", "ours", "asked")] == [False, False, True]


@pytest.mark.agents("codex")
@pytest.mark.parametrize("where", [{}, {"worktree": {"name": "w"}}], ids=["checkout", "worktree"])
def test_command_that_commits_runs_once(rig, where):
    repository = worktrees.new_repository(rig.daemon.folder / "repository")
    session = rig.daemon.session(repository, "codex", approve="all", **where)
    line = "echo x >> lib/a.txt; git -c user.name=a -c user.email=a@example.com commit -qam x"
    session.run(rig.cue(Say(RECIPES["codex"].run(line)), "Done."))
    assert worktrees.git(session.get()["cwd"], "show", "HEAD:lib/a.txt") == "one\nx"
