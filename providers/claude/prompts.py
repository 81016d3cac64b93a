"""Claude Code's user messages: a turn's prompt, and the texts that steer the turn.

Claude queues a steering text, and reads it after its next batch of tool calls. If it gives its `result`
first, it begins another turn for the text. To the session, the two are one turn.
"""

import re

from ...protocol import acp
from ...protocol.text import JsonObject, dumps
from .. import shapes
from ..interface import Finished, Output, Steer, Steered, Write

_COMMAND = re.compile(r"/[\w:-]+(\s|$)")


def _block(block: JsonObject) -> JsonObject:
    if image := shapes.as_image(block):
        return {"type": "image", "source": {"type": "base64", "media_type": image[0], "data": image[1]}}
    return acp.text_block(shapes.as_text(block))


def user_message(uuid: str, blocks: list[JsonObject], **fields: str) -> Write:
    # The API refuses a text block that is blank.
    content = [block for block in map(_block, blocks) if block.get("text", "-").strip()]
    envelope = {"type": "user", "uuid": uuid, "parent_tool_use_id": None, **fields}
    return Write(dumps({**envelope, "message": {"role": "user", "content": content}}))


class Steering:
    """The steering texts of one turn."""

    def __init__(self) -> None:
        #: By uuid: the texts that have yet to be written, and the refs of those that Claude has yet to read.
        self._unsent: dict[str, Steer] = {}
        self.unread: dict[str, str] = {}
        #: The turn's ending, if it came while Claude had a text to read.
        self.held: Finished | None = None

    def add(self, uuid: str, order: Steer) -> list[Output]:
        if _COMMAND.match(order.blocks[-1].get("text", "")):
            return [Steered(order.ref, taken=False)]  # A command needs a turn of its own.
        self._unsent[uuid] = order
        return []

    def send(self) -> list[Output]:
        due, self._unsent = self._unsent, {}
        self.unread |= {uuid: order.ref for uuid, order in due.items()}
        return [user_message(uuid, order.blocks, priority="next") for uuid, order in due.items()]

    def progress(self, uuid: str, state: object) -> list[Output]:
        """Translate the `command_lifecycle` of an unread text."""
        if state == "queued":
            return [Steered(self.unread[uuid], taken=True, unread=True)]
        return [Steered(self.unread.pop(uuid), taken=state in ("started", "completed"))]
