"""An `approve` level below `all` means something only if the agent asks."""

import pytest

from support.puppets import on_mock_clock, settle, staged
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import SessionConfigure, SessionSuspend

pytestmark = on_mock_clock


def agent_in(mode):
    modes = {"currentModeId": mode, "availableModes": [{"id": one} for one in {mode, "default", "plan"}]}
    return {"session/new": {"sessionId": "s", "modes": modes}, "session/set_mode": {}}


def modes_set(stage):
    return [heard["params"]["modeId"] for heard in stage.agent.heard if heard["method"] == "session/set_mode"]


@pytest.mark.parametrize(("own", "expected"), [("auto", ["default"]), ("default", []), ("plan", [])])
async def test_agent_starts_in_its_mode_that_asks(tmp_path, own, expected):
    async with staged(tmp_path, agent_in(own)) as stage:
        assert modes_set(stage) == expected and not stage.state.profile.chosen


@pytest.mark.parametrize(("chosen", "expected"), [(None, ["default"]), ("auto", ["auto"])])
async def test_lowering_the_level_makes_the_agent_ask_unless_a_mode_was_chosen(tmp_path, chosen, expected):
    async with staged(tmp_path, agent_in("auto")) as stage:
        await stage.call(SessionSuspend)
        await stage.call(SessionConfigure, {"mode": chosen}, "all")
        await stage.prompted()
        await stage.call(SessionConfigure, {}, "none")
        await settle()
        assert modes_set(stage) == expected


async def test_agent_that_cannot_ask_is_refused_the_levels_that_would_not_hold(tmp_path):
    hello = {"protocolVersion": 1, "agentInfo": {"name": "pi-acp"}}
    async with staged(tmp_path, {"initialize": hello}) as stage:
        for level in ("none", "reads"):
            with pytest.raises(Refused, match="never asks for approval"):
                await stage.call(SessionConfigure, {}, level)
        assert stage.state.profile.approve == "ask"
