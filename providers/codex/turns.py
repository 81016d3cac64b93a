"""Matches the session's turn to one of Codex's turns, and stops it.

One connection carries the turns of subagents' threads too, and Codex can begin a turn by itself. Only
the turn that the prompt's reply names, on the session's own thread, can end the session's turn.

Codex refuses an interrupt until `turn/started`, and may never answer a second one. Codex leaves the
turn's commands running, so a stopped turn is reported only once those have been cleaned up.
"""

from functools import partial

from attrs import define
from attrs import field as attribute

from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure, Success
from ...protocol.text import JsonObject, clip
from ..interface import Finished, Output, Steered, Write
from ..translation.common import Calls, Handler, field, own_turn_failed
from ..translation.limits import CodexLimits
from ..translation.steering import AwaitedAnswers
from . import notifications


@define
class _Turn:
    id: str
    #: Whether Codex has replied to the request that began the turn.
    accepted: bool = False
    #: Codex's id for the turn. The reply to a compaction has no id, so the next turn to start supplies it.
    codex_id: str | None = None
    stopping: bool = False
    #: A `turn/completed` that arrived before the reply, and whether it left commands running.
    early_ending: tuple[JsonObject, bool] | None = None
    #: By ref: the steering input that waits for `turn/started`, before which Codex would refuse it.
    unsent: dict[str, list[JsonObject]] = attribute(factory=dict)


class Turns:
    def __init__(self, calls: Calls, sign_in: str, limits: CodexLimits) -> None:
        #: The session's own thread, once it has opened.
        self.thread = ""
        self._call = calls.call
        self._problem = partial(notifications.problem, sign_in=sign_in, limits=limits)
        self._turn: _Turn | None = None
        #: By thread: the turn that is running there.
        self._running: dict[str, str] = {}
        self._interrupted: set[str] = set()
        self._answers = AwaitedAnswers()

    def begin(self, turn_id: str, method: str, params: JsonObject) -> list[Write]:
        self._turn = _Turn(turn_id)
        return [self._call(method, {"threadId": self.thread, **params}, partial(self._accepted, self._turn))]

    def stop(self) -> list[Write]:
        if self._turn:
            self._turn.stopping = True
        return self._interrupt_all()

    def offer(self, ref: str, turn_id: str, input: list[JsonObject] | None) -> list[Output]:
        """Obey a `Steer`. With no input, refuse it."""
        if not (turn := self._turn) or turn.id != turn_id or turn.stopping or input is None:
            return [Steered(ref, taken=False)]
        turn.unsent[ref] = input
        return [*self._offers()]

    def _offers(self) -> list[Write]:
        turn, running = self._turn, self._running.get(self.thread)
        if not (turn and running and running == turn.codex_id) or turn.stopping:
            return []
        due, turn.unsent = turn.unsent, {}
        self._answers.refs += due
        target = {"threadId": self.thread, "expectedTurnId": running}
        return [
            self._call(
                "turn/steer",
                {**target, "input": input, "clientUserMessageId": ref},
                partial(self._offer_answered, ref),
            )
            for ref, input in due.items()
        ]

    def _offer_answered(self, ref: str, reply: Success | Failure) -> list[Output]:
        return self._answers.answer(Steered(ref, taken=isinstance(reply, Success), unread=True))

    def read(self, ref: str) -> list[Output]:
        """Codex has put this input into the conversation. Its reply to the request may be yet to come."""
        report = Steered(ref, taken=True)
        return self._answers.answer(report) or [report]

    def steer(self, text: str, handler: Handler = lambda _: []) -> list[Write]:
        """Give the text to the turn that is running, if one is."""
        if not (running := self._running.get(self.thread)):
            return []
        return [self._call("turn/steer", self._input(text) | {"expectedTurnId": running}, handler)]

    def tell(self, text: str, handler: Handler) -> list[Write]:
        """Like `steer`, but if no turn is running, Codex begins one of its own."""
        return self.steer(text, handler) or [self._call("turn/start", self._input(text), handler)]

    def _input(self, text: str) -> JsonObject:
        return {"threadId": self.thread, "input": [{"type": "text", "text": text}]}

    def started(self, thread: str, id: str) -> list[Output]:
        self._running[thread] = id
        if (turn := self._turn) and thread == self.thread and turn.accepted and not turn.codex_id:
            turn.codex_id = id
        return [*self._interrupts(), *self._offers()]

    def completed(self, thread: str, ended: JsonObject, *, left_commands: bool) -> list[Output]:
        id, turn = str(ended.get("id")), self._turn
        running = self._running.get(thread)
        if running == id or (turn and thread == self.thread and turn.codex_id == id):
            self._running.pop(thread, None)
        stopped = id in self._interrupted
        self._interrupted.discard(id)
        if thread != self.thread:
            return [self._clean(thread)] if stopped and left_commands else []
        if turn and not turn.accepted:
            turn.early_ending = ended, left_commands
        elif turn and turn.codex_id == id:
            return self._finish(turn, ended, left_commands)
        elif ended.get("status") == "failed":
            return [own_turn_failed(self._problem(ended.get("error")).message)]
        elif stopped and left_commands and not turn:
            return [self._clean(thread)]
        return []

    def _accepted(self, turn: _Turn, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            self._turn = None
            message = f"Codex refused the prompt: {clip(reply.message, 2000)}"
            return [Finished(turn.id, error=Problem(Reason.AGENT_ERROR, message))]
        turn.accepted = True
        named = field(field(reply.result, "turn", dict), "id", str)
        turn.codex_id = named or self._running.get(self.thread)
        if turn.early_ending and turn.codex_id in (None, turn.early_ending[0].get("id")):
            return self._finish(turn, *turn.early_ending)
        return [*self._interrupts(), *self._offers()]

    def _interrupts(self) -> list[Write]:
        return self._interrupt_all() if self._turn and self._turn.stopping else []

    def _interrupt_all(self) -> list[Write]:
        due = {thread: id for thread, id in self._running.items() if id not in self._interrupted}
        self._interrupted.update(due.values())
        return [
            self._call(
                "turn/interrupt", {"threadId": thread, "turnId": id}, partial(self._interrupt_answered, id)
            )
            for thread, id in due.items()
        ]

    def _interrupt_answered(self, id: str, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            self._interrupted.discard(id)  # The session repeats its cancel, which retries the interrupt.
        return []

    def _clean(self, thread: str, handler: Handler = lambda _: []) -> Write:
        return self._call("thread/backgroundTerminals/clean", {"threadId": thread}, handler)

    def _finish(self, turn: _Turn, ended: JsonObject, left_commands: bool) -> list[Output]:
        self._turn, status = None, ended.get("status")
        if status in ("completed", "interrupted"):
            bookmark = f"{self.thread} {ended.get('id')}" if status == "completed" else None
            report = Finished(
                turn.id, "end_turn" if status == "completed" else "cancelled", bookmark=bookmark
            )
        else:
            report = Finished(turn.id, error=self._problem(ended.get("error")))
        if turn.stopping and left_commands:
            return [self._clean(self.thread, partial(self._cleaned, report))]
        return self._answers.finish(report)

    def _cleaned(self, report: Finished, reply: Success | Failure) -> list[Output]:
        # If the clean-up failed, report nothing. The cancel then times out, and the kill ends the commands.
        return self._answers.finish(report) if isinstance(reply, Success) else []
