"""The order in which the daemon takes the reports of many agents."""

from collections import Counter
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from turnkeeper.providers.holder.messages import Batch, Held, encode_reports
from turnkeeper.providers.holder.remote_agent import RemoteAgent
from turnkeeper.providers.interface import Chunk, Finished

pytestmark = pytest.mark.trio

TEXT = Chunk("agent", None, {"type": "text", "text": "a\n{"})


@pytest.mark.parametrize("last", [[], [Finished("turn")]])
async def test_text_waits_for_the_scheduler_and_a_quiet_agents_ending_does_not(nursery, last):
    async def deliver(reports, batch):
        delivered.extend(reports)

    delivered, crowded = [], SimpleNamespace(wait=trio.sleep_forever, wait_with_others=trio.sleep_forever)
    agent = RemoteAgent("a", None, Counter(), crowded)
    agent.find_in(SimpleNamespace(closed=False, add=lambda *_: None), Held("a", 1, None, 0, 0, 0, False))
    nursery.start_soon(agent.relay, deliver)
    await trio.testing.wait_all_tasks_blocked()
    agent.take(Batch("a", 1, 0, 0, False), encode_reports([TEXT, *last]))
    await trio.testing.wait_all_tasks_blocked()
    assert delivered == ([TEXT, *last] if last else [])
