"""Shows a live session, and takes the user's answers, prompts, Ctrl-C and Ctrl-D."""

import math
import signal
import time
from contextlib import closing, suppress

from ...protocol import events
from ...protocol import methods as m
from ...protocol.client import Unreachable
from ...protocol.errors import Reason, Refused
from .connect.feed import Feed, has_open_job, open_requests
from .exit_status import CANCELLED, FAILED, TIMED_OUT, error_lines, status_of, status_of_job
from .render import asking
from .render.display import Display
from .terminal.keyboard import Keyboard, keyboard, signals, wait_for
from .terminal.line_editor import LineEditor
from .terminal.text import Line, discard_stdout, hint, remark


class Follower:
    """Shows a session and takes no input, as `logs --follow` does. Its subclasses take input."""

    _takes_keys = _takes_prompts = False

    def __init__(self, feed: Feed, display: Display) -> None:
        self._feed = feed
        self._display = display
        display.hint = " · Ctrl-C stops, Ctrl-D detaches" if self._takes_keys else ""
        self._keys: Keyboard | None = None
        self._editor = LineEditor()
        self._open = {events.id_of(request): request for request in open_requests(feed.client, feed.session)}
        self._announced: set[str] = set()
        self._interview: asking.Interview | None = None
        #: What was being typed when a request came in.
        self._draft = ""
        self._running: str | None = (feed.session["turn"] or {}).get("turnId")
        self._stopping: str | None = None
        #: The exit status, once it is time to leave.
        self._status: int | None = None

    def follow(self) -> int:
        with signals() as signal_pipe, keyboard(raw=self._display.live, piped=self._takes_prompts) as keys:
            self._keys = keys if self._takes_keys else None
            with closing(self._display):
                while self._status is None:
                    try:
                        timeout = self._catch_up()
                        if self._status is not None:
                            break
                        wanted = self._feed.caught_up and (
                            self._interview or self._display.live or self._takes_prompts
                        )
                        ready = wait_for([self._feed, signal_pipe, wanted and self._keys], timeout)
                        if signal_pipe in ready:
                            self._display.clear_footer()
                            if (number := signal_pipe.take(keys)) is not None:
                                self._signalled(number)
                        elif self._keys and self._keys in ready:
                            self._typed(self._keys.read())
                    except Unreachable as lost:
                        self._reconnect(lost)
        return self._status

    def _reconnect(self, lost: Unreachable) -> None:
        self._display.clear_footer()
        # No frame is being read or written during this wait, so Ctrl-C can safely raise.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            self._feed.reconnect(lost)
        finally:
            signal.signal(signal.SIGINT, handler)
        if self._stopping:
            # The first cancel may have been lost with the connection.
            self._send_stop(self._stopping, force=False)

    def _catch_up(self) -> float:
        """Show a batch of events and redraw. Returns how many seconds the loop may then wait for input."""
        for event in self._feed.batch():
            self._take(event)
            if self._status is not None:
                return 0
        if self._feed.drained and self._feed.caught_up:
            self._present_requests()
        timeout = self._check_due()
        self._display.asking = bool(self._open)
        timeout = min(timeout, self._display.refresh(self._label, self._editor) or 1)
        return timeout if self._feed.drained else 0

    def _check_due(self) -> float:
        """Act on the session's state and on any deadline. Returns the seconds until the next check is due."""
        if self._feed.finished:
            self._status = 0
        return math.inf

    def _take(self, event: events.Event) -> None:
        match body := event.body:
            case events.TurnStarted():
                self._running = event.turn_id
            case events.TurnEnded() if event.turn_id == self._running:
                self._running = None
            case events.ApprovalRequested() | events.QuestionAsked():
                self._open[events.id_of(body)] = body
            case events.ApprovalResolved(id) | events.QuestionResolved(id):
                self._settle(id)
        self._show(event)

    def _show(self, event: events.Event) -> None:
        self._display.show(event)

    def _settle(self, id: str) -> None:
        self._open.pop(id, None)
        self._announced.discard(id)
        if self._interview and events.id_of(self._interview.request) == id:
            self._interview = None
            self._editor.replace(self._draft)

    def _present_requests(self) -> None:
        # Answers come only from a terminal: a `y` in piped input is not consent.
        keys = self._keys if self._keys and self._keys.is_terminal else None
        for id, request in self._open.items():
            if self._interview or id in self._announced:
                continue
            self._announced.add(id)
            self._display.present(request, whole_form=not keys)
            if not (keys and self._display.live):
                self._display.tell(asking.how_to_answer(request, self._feed.target.program))
            if keys:
                # What was typed before the request appeared is no answer to it.
                keys.discard_typing()
                self._interview, self._draft = asking.Interview(self._feed.id, request), self._editor.text
                self._editor.replace("")
                self._display.tell(self._interview.next_field())

    @property
    def _label(self) -> str | None:
        return self._interview.label if self._interview else None

    def _typed(self, text: str | None) -> None:
        if text is None:
            self._end_of_input()
            return
        for line in self._editor.feed(text):
            if line is None:
                self._detach()
                return
            self._display.entered()
            if self._interview:
                self._answer(self._interview, line)
            else:
                self._entered(line)

    def _answer(self, interview: asking.Interview, line: str) -> None:
        try:
            if (answer := interview.take(line)) is None:
                echo = [Line(line or "(none)", "cyan", "    ")] if self._display.live else []
                self._display.tell([*echo, *interview.next_field()])
                return
            self._feed.client.call(answer)
        except asking.NotAnAnswer as objection:
            self._display.tell([Line(str(objection), "yellow")])
            return
        except Refused as refusal:
            self._display.tell(error_lines(str(refusal)))
            if refusal.reason != Reason.ALREADY_RESOLVED:
                self._interview = asking.Interview(self._feed.id, interview.request)
                self._display.tell(self._interview.next_field())
                return
        self._settle(events.id_of(interview.request))

    def _stop(self, turn_id: str, *, by_ctrl_c: bool = False) -> None:
        """Only a Ctrl-C forces a stop under way. A broken pipe must not: one Ctrl-C also ends a `tee`."""
        force, self._stopping = by_ctrl_c and self._stopping == turn_id, turn_id
        self._send_stop(turn_id, force=force)

    def _send_stop(self, turn_id: str, *, force: bool) -> None:
        self._feed.client.notify(m.TurnCancel(self._feed.id, turn_id, force=force))

    def _detach(self) -> None:
        self._status = 0
        if self._running or has_open_job(self._feed.session):
            going_on = "job" if has_open_job(self._feed.session) else "turn"
            back = f"{self._feed.target.program} attach {self._feed.id}"
            with suppress(OSError):
                self._display.close()
            hint(f"The {going_on} goes on. Come back with: {back}")

    def _entered(self, line: str) -> None:
        pass

    def _end_of_input(self) -> None:
        self._detach()

    def _signalled(self, number: int) -> None:
        self._status = 0


class TurnFollower(Follower):
    """Follows one turn to its end, for `run` and `send`."""

    _takes_keys = True

    def __init__(self, feed: Feed, display: Display, turn_id: str, deadline: float) -> None:
        super().__init__(feed, display)
        self._turn_id = turn_id
        self._deadline = deadline
        #: The exit status to use if this command itself stopped the turn, for a timeout or a failed write.
        self._stopped_with: int | None = None
        self.ended = False

    def _show(self, event: events.Event) -> None:
        if not self._is_own(event):
            return
        try:
            self._display.show(event)
        except OSError as exc:
            discard_stdout()
            if self._display.live:
                raise  # The terminal has gone. Detach, and leave the turn running.
            # A broken pipe is no error: the reader wants no more, as with `head`.
            if not isinstance(exc, BrokenPipeError):
                remark(*error_lines(f"Cannot write the answer: {exc.strerror}."))
                self._stopped_with = FAILED
            self._stop(self._turn_id)
        if (status := self._status_at(event.body)) is not None:
            in_time = self._stopped_with == TIMED_OUT and status != CANCELLED
            self._status = status if in_time else self._stopped_with or status
            self.ended = True

    def _is_own(self, event: events.Event) -> bool:
        return event.turn_id == self._turn_id

    def _status_at(self, body: events.Body) -> int | None:
        """The exit status, if this event is the ending that the command waits for."""
        return status_of(body) if isinstance(body, events.TurnEnded) else None

    def _check_due(self) -> float:
        session = self._feed.session
        held = session.get("queueHeld") and not has_open_job(session)  # A job's next turn releases the queue.
        if held and {"turnId": self._turn_id} in session["queue"]:
            message = "A failure has paused the queue, so this prompt stays queued until the next is sent."
            self._display.tell(error_lines(message))
            self._status = FAILED
        if time.monotonic() >= self._deadline:
            self._display.tell([Line("The time is up.", "yellow")])
            self._deadline, self._stopped_with = math.inf, TIMED_OUT
            self._stop(self._turn_id)
        return self._deadline - time.monotonic()

    def _detach(self) -> None:
        self._running = self._turn_id
        super()._detach()

    def _signalled(self, number: int) -> None:
        if number == signal.SIGHUP:
            self._detach()
        else:
            self._stop(self._turn_id, by_ctrl_c=number == signal.SIGINT)


class JobFollower(TurnFollower):
    """Follows a job through all of its turns. Here `_turn_id` is the job's id."""

    def __init__(self, feed: Feed, display: Display, job_id: str, deadline: float) -> None:
        super().__init__(feed, display, job_id, deadline)
        self._own_turns: set[str | None] = set()

    def _is_own(self, event: events.Event) -> bool:
        match event.body:
            case events.TurnQueued(job_id=self._turn_id):
                self._own_turns.add(event.turn_id)
            case events.Notice(code="handed_over" | "budget_unreported" | "unguarded"):
                return True
        return event.turn_id in self._own_turns or getattr(event.body, "job_id", None) == self._turn_id

    def _status_at(self, body: events.Body) -> int | None:
        return status_of_job(body) if isinstance(body, events.JobEnded) else None

    def _send_stop(self, turn_id: str, *, force: bool) -> None:
        self._feed.client.notify(m.JobCancel(self._feed.id, self._turn_id))
        if force and self._running in self._own_turns:
            super()._send_stop(self._running or "", force=True)
