"""Stops a job's turn that goes round in a circle. Nobody is watching it, and every round is paid for."""

from ....protocol.errors import Problem
from ....protocol.jobs import REPEATING
from ....protocol.text import clip
from . import turns
from .state import OpenTool, Running
from .step import Step

_ROUNDS = 10
#: A round may have up to this many calls. The state remembers enough closed calls for that.
_LONGEST_ROUND = 3


def _gist(tool: OpenTool) -> tuple[object, ...]:
    # The raw output may have a duration or an id, so it counts only where there is no other result.
    call = tool.call
    return (
        call.get("title"),
        tool.status,
        call.get("raw_input"),
        call.get("content") or call.get("raw_output"),
    )


def stop_a_circle(step: Step) -> None:
    """Call this when a tool call has closed."""
    state, job = step.state, step.state.profile.open_job
    if not (job and isinstance(state.turn, Running) and state.turn.id == job.turn_id):
        return
    calls = [_gist(tool) for tool in state.closed_tools.values() if tool.turn_id == job.turn_id]
    for length in range(1, _LONGEST_ROUND + 1):
        latest = calls[-length * _ROUNDS :]
        # Calls that show neither their input nor their result cannot be told apart.
        if latest == calls[-length:] * _ROUNDS and latest and any(latest[-1][2:]):
            message = (
                f"It made the same call {_ROUNDS} times with the same result: {clip(str(latest[-1][0]))}"
            )
            state.stopped_by = Problem(REPEATING, message)
            turns.ask_to_stop(step)
            return
