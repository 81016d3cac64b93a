"""What an entry in the config can ask of a real agent, and ACP's questions."""

import json

import pytest

from support import rig as rigs
from support.daemon import refusal
from support.model_server import KEY, Say
from support.recipes import use
from support.scenes import QUESTION
from turnkeeper.protocol import forms


@pytest.mark.agents("claude", "codex", "gemini", "qwen")
def test_second_entry_starts_with_its_own_model(rig):
    rig.configure(f'[providers.second]\npreset = "{rig.name}"\nmodel = "second-model"')
    session = rig.daemon.session(provider="second")
    assert session.run(rig.cue("Hello.")) == "Hello."
    assert "second-model" in json.dumps(session.get()["configOptions"])
    assert rig.name == "gemini" or json.loads(rig.model.requests[-1])["model"] == "second-model"


@pytest.mark.agents("codex-acp")
def test_configured_auth_method_is_used(tmp_path, name):
    with rigs.rig(tmp_path, name) as rig:
        (rig.daemon.folder / ".codex/auth.json").unlink()
        assert "`api-key`" in refusal(rig.session)[1]
        rig.configure(f'[providers.{name}]\nauth_method = "api-key"\nenv.CODEX_API_KEY = "{KEY}"')
        assert rig.session().run(rig.cue("Signed in.")) == "Signed in."


@pytest.mark.agents("claude-acp")
def test_acp_agents_question_is_answered(rig):
    session = rig.session()
    turn = session.start(
        rig.cue(Say(use("AskUserQuestion", questions=[QUESTION | {"multiSelect": False}])), "Thanks.")
    )
    asked = session.wait("question.asked")
    field = next(iter(forms.fields(asked["requestedSchema"])))
    session.call("question.answer", questionId=asked["questionId"], content={field: "Blue"})
    assert session.ended(turn)["outcome"] == "completed"
    assert "Blue" in json.dumps(json.loads(rig.model.requests[-1])["messages"][-1])
