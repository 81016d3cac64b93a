"""A slash command is one only at the start of a prompt, so a digest or a note waits for the next prompt."""

import re

from ....protocol.text import JsonObject
from .state import State

_COMMAND = re.compile(r"/(\S{1,200})(?!\S)")


def note_prompt(state: State, turn_id: str, prompt: list[JsonObject]) -> None:
    words = next((block["text"] for block in prompt if block["type"] == "text"), "")
    if command := _COMMAND.match(words):
        still_open = {*state.queue.turns, state.turn and state.turn.id}
        kept = {id: name for id, name in state.slash_names.items() if id in still_open}
        state.slash_names = kept | {turn_id: command[1]}


def turn_is_command(state: State) -> bool:
    """Only a name that the agent lists counts, as a prompt may also begin with a path."""
    return state.turn is not None and state.slash_names.get(state.turn.id) in state.profile.command_names
