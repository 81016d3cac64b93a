"""Real agents that delegate."""

import json
import shlex
from pathlib import Path

import pytest

from support import rig as rigs
from support.daemon import until
from support.model_server import Say
from support.recipes import RECIPES, use
from support.worktrees import new_repository

#: What each agent puts before the name of a tool from the server `turnkeeper`.
PREFIXES = {
    **dict.fromkeys(["claude", "claude-acp", "qwen", "openai"], "mcp__turnkeeper__"),
    **dict.fromkeys(["codex", "codex-acp"], "mcp__turnkeeper/"),
    "opencode": "turnkeeper_",
    "vibe": "tools.mcp_turnkeeper.",
    "gemini": "mcp_turnkeeper_",
}


def calling(rig, tool, **arguments):
    name = PREFIXES[rig.name] + tool
    if rig.name == "vibe":
        code = f"async function main() {{ return await {name}({json.dumps(arguments)}) }}"
        return Say(use("run_typescript", code=code))
    return Say(use(name, **arguments, **{"wait_for_previous": True} if rig.name == "gemini" else {}))


def delegating(rig, **arguments):
    return rig.cue(calling(rig, "spawn", **arguments), calling(rig, "wait"), "Delegated.")


def children(parent):
    return parent.connection.call("session.list", parentId=parent.id)["sessions"]


@pytest.mark.agents(*PREFIXES)
def test_agent_gets_its_childs_result_with_no_approval(rig):
    parent = rig.session(delegate=True, approve="reads")
    turn = parent.start(cue := delegating(rig, prompt=rig.cue("Marzipan, from the child.")))
    if rig.name == "gemini":
        rig.answer(parent, turn)  # It does not show whether `spawn` has a check.
    until(lambda: parent.get()["state"] == "waiting" or parent.events.of("turn.ended"))
    assert not parent.get()["approvals"]
    assert parent.events.said(turnId=turn) == "Delegated."
    assert "from the child." in next(raw for raw in reversed(rig.model.requests) if cue in raw)
    assert len(children(parent)) == 1
    assert not parent.call("session.suspend", spareDetached=True)["process"]


@pytest.mark.needs("claude", "codex")
def test_claude_has_codex_work_in_a_worktree(tmp_path):
    with rigs.rig(tmp_path, "claude", "codex") as rig:
        parent = rig.session(new_repository(tmp_path / "repository"), delegate=True, approve="all")
        task = rig.cue(Say(RECIPES["codex"].run("echo marzipan > new.txt")), "Written by Codex.")
        assert parent.run(delegating(rig, prompt=task, provider="codex", worktree="sweet")) == "Delegated."
        (child,) = children(parent)
        assert "Written by Codex." in json.dumps(parent.events.tools()[-1])
        assert (Path(child["cwd"]) / "new.txt").read_text() == "marzipan\n"
        assert child["provider"] == "codex" and not (parent.project.path / "new.txt").exists()


@pytest.mark.agents("codex")
def test_command_in_a_sandbox_says_why_it_cannot_reach_the_daemon(rig):
    session = rig.session(config={"mode": "never"})
    line = shlex.join(["env", f"TURNKEEPER_HOME={rig.daemon.home}", *rig.daemon.command, "ls"])
    session.run(rig.cue(Say(rig.recipe.run(line)), "It ran."))
    assert "Run the command outside the sandbox" in json.dumps(session.events.tools())
