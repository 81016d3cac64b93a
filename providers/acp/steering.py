"""The two extensions of ACP by which an agent takes text in the middle of a turn.

An agent that says so in `initialize` is sent `_session/steering`. Qwen Code and the built-in agent ask for
the texts instead, after each batch of tool calls.
"""

from ...protocol import acp
from ...protocol.text import JsonObject
from .. import shapes
from ..interface import Output, Steer, Steered

#: Without this, an agent whose turn has just ended begins another for the text, and never reports its end.
ONLY_IN_A_TURN = {"steering": {"idleBehavior": "promptRequired"}}
#: The outcomes with which the agent has the text. An older adapter ignores `ONLY_IN_A_TURN`, and answers with
#: the second. It then works on the text outside any turn.
TAKEN = ("injected", "startedNewTurn")
#: How long a turn that has finished waits for the agent's answer to a steering request, in seconds.
ANSWER_SECONDS = 5
#: Qwen Code drops any more than this from one reply.
_MOST_DRAINED = 10


class WaitingTexts:
    """The texts that the agent has yet to ask for."""

    def __init__(self) -> None:
        self.orders: list[Steer] = []

    def drain(self) -> tuple[list[Output], JsonObject]:
        """Returns the reports, and the result for the agent's request."""
        drained, self.orders = self.orders[:_MOST_DRAINED], self.orders[_MOST_DRAINED:]
        items = [{"content": list(map(_drainable, order.blocks))} for order in drained]
        return _read(drained), {"items": items, "hasQueuedPrompt": False}

    def as_prompt(self) -> tuple[list[Output], list[JsonObject]]:
        """Returns the reports, and all of the texts as one prompt."""
        orders, self.orders = self.orders, []
        return _read(orders), [block for one in orders for block in one.blocks]


def _read(orders: list[Steer]) -> list[Output]:
    return [Steered(order.ref, taken=True) for order in orders]


def _drainable(block: JsonObject) -> JsonObject:
    """Qwen Code drops links and long resources from these texts."""
    return block if block["type"] in ("image", "audio") else acp.text_block(shapes.as_text(block))
