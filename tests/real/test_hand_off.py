"""Conversations that move: from one agent to another, and from an agent's own terminal to the daemon."""

import subprocess

import pytest

from support import rig as rigs
from support.daemon import PATIENCE, Session, refusal

#: For each agent: its command for one prompt, and where it then keeps the conversation.
TERMINALS = {
    "claude": (["claude", "--print"], ".claude/projects/*/*.jsonl"),
    "codex": (["codex", "exec", "--skip-git-repo-check"], ".codex/sessions/*/*/*/*.jsonl"),
}


def messages(session):
    return [(event["role"], event["content"]["text"]) for event in session.events.of("message")]


def conversations(rig, project):
    params = {"provider": rig.name, "cwd": str(project.path)}
    return rig.daemon.connect().call("provider.conversations", **params)["conversations"]


@pytest.mark.needs("claude", "codex")
def test_claude_hands_off_to_codex(tmp_path):
    with rigs.rig(tmp_path, "claude", "codex") as rig:
        first = rig.session()
        first.run(f"The password is swordfish. {rig.cue('Claude has noted it.')}")
        first.ended(rig.run(first, "touch handed"))
        second = Session(
            first.connection, first.call("session.fork", provider="codex")["sessionId"], first.project
        )
        assert second.run(rig.cue("Codex has it too.")) == "Codex has it too."
        assert all(
            text in rig.model.requests[-1] for text in ("swordfish", "Claude has noted it.", "touch handed")
        )
        assert f"codex resume {second.get()['agentSessionId']}" in second.get()["resumeCommand"]


@pytest.mark.agents(*TERMINALS)
def test_conversation_from_the_agents_own_terminal_is_imported(rig):
    (command, pattern), project = TERMINALS[rig.name], rig.daemon.project()
    told = f"The password is swordfish. {rig.cue('Noted.')}"
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": PATIENCE, "check": True}
    subprocess.run([*command, told], cwd=project.path, env=rig.daemon.env, **options)
    (file,) = rig.daemon.folder.glob(pattern)

    (listed,) = conversations(rig, project)
    assert (
        listed["agentSessionId"] == file.stem[-36:] and "swordfish" in listed["title"] and listed["updated"]
    )
    elsewhere = rig.daemon.project()
    assert conversations(rig, elsewhere) == []
    for wrong in ("00000000-0000-4000-8000-000000000000", "mistyped"):
        reason, message = refusal(rig.session, project, agentSessionId=wrong)
        assert reason == "not_found" and "no conversation with the id" in message
    message = refusal(rig.session, elsewhere, agentSessionId=listed["agentSessionId"])[1]
    assert f"was held in {project.path}," in message
    assert list(rig.daemon.folder.glob(pattern)) == [file]

    session = rig.session(project, agentSessionId=listed["agentSessionId"])
    session.wait("process.started")
    assert messages(session) == [("user", told), ("agent", "Noted.")]
    assert session.get()["title"] == listed["title"]
    assert session.run(rig.cue("Imported.")) == "Imported." and "swordfish" in rig.model.requests[-1]
    assert [one["sessionId"] for one in conversations(rig, project)] == [session.id]


@pytest.mark.agents("claude")
def test_import_from_claude_shows_the_tool_calls(rig):
    first = rig.session()
    first.ended(rig.run(first, "echo marzipan | tee note"))
    id = first.get()["agentSessionId"]
    first.call("session.suspend"), first.call("session.delete")
    session = rig.session(first.project, agentSessionId=id)
    session.wait("process.started")
    (tool,) = session.events.tools()
    assert (tool["title"], tool["status"]) == ("echo marzipan | tee note", "completed")
    assert tool["content"][0]["content"]["text"] == "marzipan" and messages(session)[1:] == [
        ("agent", "It ran.")
    ]


@pytest.mark.agents("gemini", "opencode", "qwen", "vibe", "pi", "claude-acp", "codex-acp")
def test_acp_conversation_is_imported_with_its_history(rig):
    first, told = rig.session(), f"The password is swordfish. {rig.cue('Noted.')}"
    first.run(told)
    id = first.get()["agentSessionId"]
    first.call("session.delete")
    if rig.name == "gemini":
        assert "offers no list" in refusal(conversations, rig, first.project)[1]
    else:
        assert [one["agentSessionId"] for one in conversations(rig, first.project)] == [id]

    session = rig.session(first.project, agentSessionId=id)
    session.wait("process.started")
    assert messages(session) == [("user", told), ("agent", "Noted.")]
    assert session.run(cue := rig.cue("Imported.")) == "Imported."
    # The last request may be the agent's own, for a title.
    assert any("swordfish" in request for request in rig.model.requests if cue in request)


@pytest.mark.agents("claude", "codex")
def test_fork_at_a_turn_copies_the_agents_own_conversation(rig):
    project = rig.daemon.project()
    for words in (
        ["init", "-q"],
        ["-c", "user.name=A", "-c", "user.email=a@a", "commit", "--allow-empty", "-qm", "A"],
    ):
        subprocess.run(["git", *words], cwd=project.path, env=rig.daemon.env, check=True)
    first = rig.session(project, worktree={"name": "one"})
    for word in ("swordfish", "marzipan"):
        first.run(f"The password is {word}. {rig.cue('Noted.')}")
    for place in ({}, {"worktree": "two"}):
        fork = Session(first.connection, first.call("session.fork", at=1, **place)["sessionId"], project)
        assert fork.run(rig.cue("Forked.")) == "Forked." and fork.events.contexts() == ["resumed"]
        assert "swordfish" in rig.model.requests[-1] and "marzipan" not in rig.model.requests[-1]
