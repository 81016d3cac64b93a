import pytest
import trio

from support.puppets import on_mock_clock, settle, staged
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import SessionConfigure, SessionSuspend

pytestmark = on_mock_clock

MODES = {"currentModeId": "ask", "availableModes": [{"id": "ask"}, {"id": "plan"}]}
MODELS = {"currentModelId": "small", "availableModels": [{"modelId": "small"}, {"modelId": "large"}]}
OPENED = {"sessionId": "s", "modes": MODES, "models": MODELS}


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path, {"session/new": OPENED, "session/load": OPENED}) as playing:
        yield playing


def current(stage):
    return {option["id"]: option["currentValue"] for option in stage.state.profile.options}


def methods(puppet):
    return [message["method"].removeprefix("session/") for message in puppet.heard]


async def test_prompt_waits_for_the_change_ahead_of_it(stage):
    changed = stage.post(SessionConfigure, {"mode": "plan"})
    await stage.start()
    assert methods(stage.agent)[-1] == "set_mode"
    stage.agent.reply("session/set_mode")
    await changed.wait()
    await settle()
    assert methods(stage.agent)[-1] == "prompt"
    assert current(stage) == {"mode": "plan", "model": "small"}


async def test_choices_wake_no_agent_and_reach_each_new_one_before_its_prompt(stage):
    stage.automatic |= {"session/set_mode": {}, "session/set_model": {}}
    await stage.call(SessionSuspend)
    await stage.call(SessionConfigure, {"mode": "plan", "model": "large"})
    assert len(stage.puppets) == 1 and current(stage) == {"mode": "plan", "model": "large"}
    for opening in ("new", "load"):
        turn = await stage.prompted()
        assert methods(stage.agent) == ["initialize", opening, "set_mode", "set_model", "prompt"]
        stage.agent.exit()
        await stage.ended(turn)


@pytest.mark.parametrize(("chosen", "entered"), [("plan", "ask"), (None, "plan")])
async def test_mode_that_the_agent_enters_by_itself_outlasts_its_process(stage, chosen, entered):
    stage.automatic |= {"session/set_mode": {}, "session/set_model": {}}
    await stage.call(SessionConfigure, {"mode": chosen, "model": "large"})
    turn = await stage.prompted()
    stage.agent.update("current_mode_update", currentModeId=entered)
    stage.agent.update("config_option_update", models=MODELS)
    await settle()
    assert current(stage) == {"mode": entered, "model": "small"}
    stage.agent.exit()
    await stage.ended(turn)
    await settle()
    assert current(stage) == {"mode": entered, "model": "large"}
    await stage.prompted()
    assert [asked["params"]["modeId"] for asked in stage.agent.asked("session/set_mode")] == [entered]
    assert current(stage) == {"mode": entered, "model": "large"}


@pytest.mark.parametrize(
    ("config", "complaint"),
    [({"mode": "plan", "colour": "red"}, "no config option `colour`"), ({"mode": "yolo"}, '"ask", "plan"')],
)
async def test_choice_that_is_not_offered_never_reaches_the_agent(stage, config, complaint):
    with pytest.raises(Refused, match=complaint):
        await stage.call(SessionConfigure, config)
    assert methods(stage.agent) == ["initialize", "new"]


async def test_change_that_the_agent_refuses_halfway_is_undone(stage):
    stage.automatic["session/set_mode"] = {}
    changed = stage.post(SessionConfigure, {"mode": "plan", "model": "large"})
    await settle()
    stage.agent.refuse("session/set_model")
    with pytest.raises(Refused, match="refused to set `model`"):
        await changed.wait()
    await settle()
    assert (current(stage), stage.state.profile.chosen) == ({"mode": "ask", "model": "small"}, {})


async def test_change_that_the_agent_never_answers_does_not_wedge_the_session(stage):
    changed = stage.post(SessionConfigure, {"model": "large"})
    await stage.prompted()
    with pytest.raises(Refused, match="did not confirm `model`"):
        await changed.wait()


async def test_turn_does_not_run_in_a_mode_that_could_not_be_restored(stage):
    await stage.call(SessionSuspend)
    await stage.call(SessionConfigure, {"mode": "plan"})
    turn = await stage.start()
    stage.agent.refuse("session/set_mode")
    assert (await stage.ended(turn))["error"]["reason"] == "start_failed"
    assert "prompt" not in methods(stage.agent)
    await stage.call(SessionConfigure, {"mode": None})
    await stage.prompted()


async def test_model_that_could_not_be_restored_is_announced(stage):
    await stage.call(SessionSuspend)
    await stage.call(SessionConfigure, {"model": "large"})
    await stage.start()
    stage.agent.refuse("session/set_model")
    await trio.sleep(1)
    assert "`model`" in stage.events.of("notice")[0]["title"]
    assert methods(stage.agent)[-1] == "prompt"


async def test_creation_with_a_bad_choice_leaves_no_session_and_no_process(stage):
    with pytest.raises(Refused, match="cannot be") as refused:
        await stage.create(config={"model": "huge"})
    assert refused.value.reason == "invalid_params"
    assert not stage.agent.alive and not stage.journal.holds(stage.agent.session)


async def test_options_outlast_a_load_whose_reply_does_not_list_them(stage):
    stage.automatic |= {"session/load": {}, "session/set_mode": {}}
    await stage.call(SessionConfigure, {"mode": "plan"})
    turn = await stage.prompted()
    stage.agent.exit()
    await stage.ended(turn)
    await stage.prompted()
    assert methods(stage.agent) == ["initialize", "load", "set_mode", "prompt"]
    assert current(stage) == {"mode": "plan", "model": "small"}


async def test_change_that_timed_out_is_undone_and_a_failed_undo_spares_the_turn(stage):
    turn = await stage.prompted()
    with pytest.raises(Refused, match="did not confirm"):
        await stage.call(SessionConfigure, {"mode": "plan"})
    await trio.sleep(600)
    assert [asked["params"]["modeId"] for asked in stage.agent.asked("session/set_mode")] == ["plan", "ask"]
    assert stage.state.heard_turn_id == turn


async def test_model_that_is_refused_at_a_resume_gives_way_to_the_earlier_choice(stage):
    changed = stage.post(SessionConfigure, {"model": "large"})
    await settle()
    stage.agent.reply("session/set_model")
    await changed.wait()
    await stage.call(SessionSuspend)
    await stage.call(SessionConfigure, {"model": "small"})
    turn = await stage.start()
    stage.agent.refuse("session/set_model")
    await settle()
    stage.agent.reply("session/set_model")
    await settle()
    stage.agent.exit()
    await stage.ended(turn)
    assert (current(stage)["model"], stage.state.profile.chosen) == ("large", {"model": "large"})
