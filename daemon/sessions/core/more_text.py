"""A short cut past the machine, for its commonest input: more text for the message that is being written.

The step that took the last chunk has noted all that text implies, and has started all that could start.
So until another input comes, `machine.take` would only record each further chunk and move three numbers on.
The property test checks that the two ways agree.
"""

import math

from ....protocol.events import Event, Message
from ....providers.interface import Chunk
from .inputs import AgentReports, Input
from .state import Running, State


def may_follow(state: State, input: Input) -> bool:
    """Whether the short cut is open after the step that took `input` and led to `state`."""
    return (
        isinstance(input, AgentReports)
        and input.generation == state.generation
        and bool(input.reports)
        and isinstance(input.reports[-1], Chunk)
        and isinstance(state.turn, Running)
        and not state.blocked_on_a_person
    )


def event_for(state: State, input: AgentReports, time: float) -> Event | None:
    """None if the input is anything but one chunk of plain text for the same message."""
    chunk, message = input.reports[0], state.message
    if (
        len(input.reports) == 1
        and (input.generation, input.orders_seen) == (state.generation, state.orders_seen)
        and isinstance(chunk, Chunk)
        and message
        and message[:2] == (chunk.role, chunk.ref)
        and len(chunk.content) == 2
        and chunk.content["type"] == "text"
        and state.turn
    ):
        return Event(state.seq + 1, time, state.turn.id, Message(chunk.role, message[2], chunk.content))
    return None


def note_committed(state: State, input: AgentReports, stall_after: float, now: float) -> None:
    """Unlike a step, this changes the state in place."""
    state.seq += 1
    state.batch = input.batch
    state.stall_at = now + (stall_after or math.inf)
