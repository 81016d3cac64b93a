"""One step of the state machine: the draft state that its rules change, and the effects that they ask for."""

import re
from operator import attrgetter
from typing import Any, TypeAlias

from attrs import evolve, fields_dict, frozen

from ....protocol import events
from ....protocol.events import Event
from ....protocol.fast_frozen import fast_frozen
from ....protocol.text import JsonObject
from ....protocol.transcript import first_text
from ....providers.interface import Asked, Opening, Order
from . import transitions
from .state import Deliver, OpenTool, Process, Send, State, Ticket, Turn


@frozen
class Spawn:
    """Start a process. The actor adds the MCP servers, whose settings the state does not hold."""

    generation: int
    opening: Opening


@frozen
class Kill:
    generation: int


@frozen
class Reply:
    ticket: Ticket
    #: A `Refused` if the command was accepted earlier, and has now failed.
    result: object


Effect: TypeAlias = Spawn | Deliver | Send | Kill | Reply


@fast_frozen
class Rules:
    cancel_grace: float
    cancel_leaves_tools_running: bool = False
    #: 0 turns off any of the following timeouts.
    stall_after: float = 0
    turn_timeout: float = 0
    idle_timeout: float = 0
    approval_timeout: float = 0
    #: No queued turn may start, as it would only fail.
    disk_full: bool = False


# These events are synced to disk before anyone sees them, to survive a power cut. Others survive `kill -9`.
_SYNCED = {
    events.TurnQueued,
    events.TurnStarted,
    events.TurnSteered,
    events.TurnEnded,
    events.ApprovalRequested,
    events.ApprovalResolved,
    events.QuestionAsked,
    events.QuestionResolved,
}
# Makes a shallow copy of the state at a tenth of the cost of `copy.copy`.
_field_values = attrgetter(*fields_dict(State))


class Step:
    """A step takes effect only once the actor has committed its `events` with its `state`."""

    def __init__(self, state: State, rules: Rules, now: float, time: float) -> None:
        self.state, self._before = State(*_field_values(state)), state
        self.rules = rules
        #: The monotonic clock, for deadlines, and the wall clock, for events.
        self.now = now
        self.time = time
        self.events: list[Event] = []
        self.effects: list[Effect] = []
        #: The routine reads that the agent has asked about. The actor puts each to the rules.
        self.routine: list[Asked] = []
        #: The open approvals that the actor puts to the rules again, as the level or a rule has changed.
        self.to_rejudge = frozenset[str]()
        self.must_sync = False
        #: The actor must erase the session instead of committing this step.
        self.erase = False

    def tools_to_change(self) -> tuple[dict[str, OpenTool], dict[str, OpenTool]]:
        """The open and the closed calls, to change in place. They are copied once, as they may be many."""
        state = self.state
        if state.tools is self._before.tools:
            state.tools, state.closed_tools = state.tools.copy(), state.closed_tools.copy()
        return state.tools, state.closed_tools

    def move_turn(self, turn: Turn | None) -> None:
        assert (type(self.state.turn), type(turn)) in transitions.TURN, (self.state.turn, turn)
        self.state.turn = turn

    def move_process(self, process: Process | None) -> None:
        assert (type(self.state.process), type(process)) in transitions.PROCESS, (self.state.process, process)
        self.state.process = process

    def record(self, body: events.Body, turn_id: str | None = None) -> None:
        self.state.seq += 1
        self.events.append(Event(self.state.seq, self.time, turn_id, body))
        self.must_sync |= type(body) in _SYNCED
        if isinstance(body, events.TurnQueued) and turn_id:
            self._note_prompt(turn_id, body.prompt)
        elif self.state.profile.opening is None and isinstance(body, events.Message) and body.role == "user":
            self.amend_profile(opening=first_text([body.content]))  # The conversation is being imported.

    def _note_prompt(self, turn_id: str, prompt: list[JsonObject]) -> None:
        state = self.state
        if state.profile.opening is None:
            self.amend_profile(opening=first_text(prompt))
        words = next((block["text"] for block in prompt if block["type"] == "text"), "")
        if command := re.match(r"/(\S{1,200})(?!\S)", words):
            still_open = {*state.queue.turns, state.turn and state.turn.id}
            kept = {id: name for id, name in state.slash_names.items() if id in still_open}
            state.slash_names = kept | {turn_id: command[1]}

    def notice(self, code: str, severity: str, title: str, description: str | None = None) -> None:
        turn = self.state.turn
        self.record(events.Notice(severity, title, description, code), turn.id if turn else None)

    def new_id(self, kind: str) -> str:
        """An id for what the next event introduces. It holds the session's id, so it is unique."""
        return f"{kind}-{self.state.profile.id}-{self.state.seq + 1}"

    def amend_profile(self, **changes: Any) -> None:
        if (profile := evolve(self.state.profile, **changes)) != self.state.profile:
            self.state.profile = profile

    def send(self, order: Order) -> None:
        self.issue(Send(order))

    def issue(self, order: Deliver | Send) -> None:
        self.state.outbox += (order,)
        self.effects.append(order)

    def reply(self, ticket: Ticket, result: object = None) -> None:
        self.effects.append(Reply(ticket, result))
