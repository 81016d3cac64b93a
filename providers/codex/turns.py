"""Matches the session's turn to one of Codex's turns, and stops it.

One connection carries the turns of subagents' threads too, and Codex can begin a turn by itself. Only
the turn that the prompt's reply names, on the session's own thread, can end the session's turn.
Subagents may work on after that one has completed, and the session's turn lasts until they are done.

Codex refuses an interrupt until `turn/started`, and may never answer a second one. Codex leaves the
turn's commands running, so a stopped turn is reported only once those have been cleaned up.
"""

from functools import partial

from attrs import define
from attrs import field as attribute

from ...protocol import events
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure, Success
from ...protocol.text import JsonObject, clip
from ..interface import Finished, Output, Steered, Write
from ..translation.common import field, own_turn_failed
from ..translation.exchanges import Ask, AwaitedAnswers, Exchange, Exchanges, result_of
from ..translation.limits import CodexLimits
from . import notifications

_CLEAN = "thread/backgroundTerminals/clean"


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
    #: Likewise, one that arrived while subagents were at work.
    held_ending: tuple[JsonObject, bool] | None = None
    #: By thread: the last `turn/completed` since then. The agent has ended its turn, and does not hear these.
    later_endings: dict[str, JsonObject] = attribute(factory=dict)
    #: By ref: the steering input that waits for `turn/started`, before which Codex would refuse it.
    unsent: dict[str, list[JsonObject]] = attribute(factory=dict)


class Turns:
    def __init__(self, exchanges: Exchanges, sign_in: str, limits: CodexLimits) -> None:
        #: The session's own thread, once it has opened.
        self.thread = ""
        self._run, self._send = exchanges.run, exchanges.send
        self._problem = partial(notifications.problem, sign_in=sign_in, limits=limits)
        self._turn: _Turn | None = None
        #: By thread: the turn that is running there.
        self._running: dict[str, str] = {}
        self._interrupted: set[str] = set()
        self._answers = AwaitedAnswers()

    def begin(self, turn_id: str, method: str, params: JsonObject) -> Exchange[None]:
        self._turn = turn = _Turn(turn_id)
        reply = yield Ask(method, {"threadId": self.thread, **params})
        if isinstance(reply, Failure):
            self._turn = None
            message = f"Codex refused the prompt: {clip(reply.message, 2000)}"
            yield Finished(turn.id, error=Problem(Reason.AGENT_ERROR, message))
            return
        turn.accepted = True
        turn.codex_id = field(result_of(reply).get("turn"), "id", str) or self._running.get(self.thread)
        if turn.early_ending and turn.codex_id in (None, turn.early_ending[0].get("id")):
            yield from self._finish(turn, *turn.early_ending)
        else:
            yield from self._send_what_is_due()

    def stop(self) -> list[Output]:
        if self._turn:
            self._turn.stopping = True
        due = [(thread, id) for thread, id in self._running.items() if id not in self._interrupted]
        return [output for thread, id in due for output in self._run(self._interrupt(thread, id))]

    def is_stopping(self, id: str) -> bool:
        """Whether the commands of Codex's turn `id` are to be cleaned up when it ends."""
        return id in self._interrupted or bool(self._turn and self._turn.stopping)

    def _interrupt(self, thread: str, id: str) -> Exchange[None]:
        self._interrupted.add(id)
        if isinstance((yield Ask("turn/interrupt", {"threadId": thread, "turnId": id})), Failure):
            self._interrupted.discard(id)  # The session repeats its cancel, which retries the interrupt.

    def offer(self, ref: str, turn_id: str, input: list[JsonObject] | None) -> list[Output]:
        """Obey a `Steer`. With no input, refuse it."""
        if (
            not (turn := self._turn)
            or turn.id != turn_id
            or turn.stopping
            or turn.held_ending
            or input is None
        ):
            return [Steered(ref, taken=False)]
        turn.unsent[ref] = input
        return self._send_what_is_due()

    def _send_what_is_due(self) -> list[Output]:
        """Send the interrupts, or else the steering texts, that had to wait for a turn to start."""
        turn, running = self._turn, self._running.get(self.thread)
        if turn and turn.stopping:
            return self.stop()
        if not (turn and running and running == turn.codex_id):
            return []
        due, turn.unsent = turn.unsent, {}
        return [output for ref in due for output in self._run(self._offer(running, ref, due[ref]))]

    def _offer(self, running: str, ref: str, input: list[JsonObject]) -> Exchange[None]:
        self._answers.refs.append(ref)
        target = {"threadId": self.thread, "expectedTurnId": running}
        reply = yield Ask("turn/steer", {**target, "input": input, "clientUserMessageId": ref})
        yield from self._answers.answer(Steered(ref, taken=isinstance(reply, Success), unread=True))

    def read(self, ref: str) -> list[Output]:
        """Codex has put this input into the conversation. Its reply to the request may be yet to come."""
        report = Steered(ref, taken=True)
        return self._answers.answer(report) or [report]

    def steer(self, text: str) -> list[Write]:
        """Give the text to the turn that is running, if one is."""
        return [self._send(*self._telling(text))] if self.thread in self._running else []

    def answer_question(self, text: str) -> Exchange[None]:
        """Like `steer`, but if no turn is running, Codex begins one of its own."""
        if isinstance(reply := (yield Ask(*self._telling(text))), Failure):
            advice = f"Send it as a prompt instead. Codex said: {clip(reply.message)}"
            yield events.Notice("warning", "The answer came too late for Codex's turn", advice, "unanswered")

    def _telling(self, text: str) -> tuple[str, JsonObject]:
        params = {"threadId": self.thread, "input": [{"type": "text", "text": text}]}
        running = self._running.get(self.thread)
        return ("turn/steer", params | {"expectedTurnId": running}) if running else ("turn/start", params)

    def started(self, thread: str, id: str) -> list[Output]:
        self._running[thread] = id
        if (turn := self._turn) and thread == self.thread and turn.accepted and not turn.codex_id:
            turn.codex_id = id
        return self._send_what_is_due()

    def completed(self, thread: str, ended: JsonObject, *, left_commands: bool) -> list[Output]:
        outputs = self._note_ending(thread, ended, left_commands)
        if (turn := self._turn) and turn.held_ending and not self._running:
            held, left_commands = turn.held_ending
            failures = (one for one in (held, *turn.later_endings.values()) if one.get("status") == "failed")
            outputs += self._run(self._finish(turn, next(failures, held), left_commands))
        return outputs

    def _note_ending(self, thread: str, ended: JsonObject, left_commands: bool) -> list[Output]:
        id, turn = str(ended.get("id")), self._turn
        running = self._running.get(thread)
        if running == id or (turn and thread == self.thread and turn.codex_id == id):
            self._running.pop(thread, None)
        stopped = id in self._interrupted
        self._interrupted.discard(id)
        own = thread == self.thread
        if turn and turn.held_ending:
            turn.later_endings[thread] = ended
        if own and turn and not turn.accepted:
            turn.early_ending = ended, left_commands
        elif own and turn and turn.codex_id == id:
            return self._run(self._finish(turn, ended, left_commands))
        elif own and ended.get("status") == "failed":
            return [own_turn_failed(self._problem(ended.get("error")).message)]
        elif stopped and left_commands and not (own and turn):
            return [self._send(_CLEAN, {"threadId": thread})]
        return []

    def _finish(self, turn: _Turn, ended: JsonObject, left_commands: bool) -> Exchange[None]:
        if self._running.keys() - {self.thread} and not turn.stopping:
            turn.held_ending = ended, left_commands
            return
        self._turn = None
        match ended.get("status"):
            case "completed":
                report = Finished(turn.id, "end_turn", bookmark=f"{self.thread} {ended.get('id')}")
            case "interrupted":
                report = Finished(turn.id, "cancelled")
            case _:
                report = Finished(turn.id, error=self._problem(ended.get("error")))
        if turn.stopping and left_commands:
            reply = yield Ask(_CLEAN, {"threadId": self.thread})
            if isinstance(reply, Failure):
                return  # With no report, the cancel times out, and the kill ends the commands.
        yield from self._answers.finish(report)
