"""Every way in which the turn slot and the process can change state, each with its cause.

`Step.move_turn` and `Step.move_process` allow no other. Three properties can be read off the tables:

A session cannot wedge. The slot can be freed from every state, which needs nothing from the agent, and after
a cancel a deadline always leads there.

There are never two processes. Only None leads to `Starting`, and only proof that the tree is gone leads
back to None.

A replaced process cannot affect a later turn. Reports count only if they come from the current generation,
while that is `Starting` or `Ready`.
"""

from types import NoneType
from typing import TypeAlias

from .state import Cancelling, Preparing, Ready, Running, Settling, Starting, Stopping, Stuck

Table: TypeAlias = dict[tuple[type, type], str]

TURN: Table = {
    (NoneType, Preparing): "The next prompt leaves the queue",
    (Preparing, Running): "The agent is ready, and is handed the prompt",
    (Preparing, NoneType): "Stop, or the agent cannot start",
    (Running, Preparing): "The agent has lost its conversation, and has not acted on the prompt",
    (Running, Cancelling): "Stop, or a time limit",
    (Running, NoneType): "The agent finishes, exits or is killed",
    (Cancelling, Settling): "The agent confirms the cancel",
    (Cancelling, NoneType): "The grace window closes, or the agent exits or is killed",
    (Settling, NoneType): "The agent stays quiet, or the grace window closes",
}

PROCESS: Table = {
    (NoneType, Starting): "A turn or a client needs the agent",
    (Starting, Ready): "The agent has opened its conversation",
    (Starting, Stopping): "The start fails, or is no longer wanted",
    (Ready, Stopping): "The agent exits, is suspended, or ignores Stop",
    (Stopping, NoneType): "A fresh search finds none of its tree",
    (Stopping, Stuck): "Some of its tree survives SIGKILL, or the actor that was killing it has gone",
    (Stuck, Stopping): "The kill is tried again",
}
