"""`turnkeeper run`: one turn, through the daemon's Unix socket."""

import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...protocol import acp, events
from ...protocol import methods as m
from ...protocol.client import Client, Unreachable
from ...protocol.errors import Reason, Refused
from .display import Display, choose

FAILED, UNREACHABLE, CANCELLED = 1, 3, 130
_STATUS = {"completed": 0, "cancelled": CANCELLED}
_STDIN = 0


def run(
    provider: str | None, model: str | None, session_id: str | None, cwd: Path | None, prompt: str
) -> int:
    """Returns the exit status."""
    display, config = Display(), {} if model is None else {"model": model}
    try:
        with Client.local() as client:
            if session_id is None:
                assert provider is not None
                session = client.call(m.SessionCreate(provider, str(cwd or Path.cwd()), config=config))
            elif config:
                session = client.call(m.SessionConfigure(session_id, config))
            else:
                session = client.call(m.SessionGet(session_id))
            client.subscribe(session["sessionId"], session["lastSeq"])
            with _interrupts() as interrupts:
                turn_id = client.call(m.TurnStart(session["sessionId"], [acp.text_block(prompt)]))["turnId"]
                if session["turn"]:
                    display.remark("Queued behind the turn that is running.")
                follower = _Follower(client, session["sessionId"], turn_id, display)
                ended = follower.follow(interrupts)
            # An agent is hundreds of megabytes, so one that was started for this turn is not left idle.
            if session_id is None or session["state"] == "suspended":
                client.notify(m.SessionSuspend(session["sessionId"]))
            display.remark(f"Continue with: turnkeeper run --session {session['sessionId']} PROMPT", dim=True)
            return FAILED if follower.lost_output else _STATUS.get(ended.outcome, FAILED)
    except Unreachable as exc:
        display.error(str(exc))
        return UNREACHABLE
    except Refused as refusal:
        display.error(str(refusal), refusal.stderr)
        return FAILED
    except FileNotFoundError:
        display.error("The current directory no longer exists. Change to another, or give --cwd.")
        return FAILED
    except KeyboardInterrupt:
        return CANCELLED


@contextmanager
def _interrupts() -> Iterator[int]:
    """Turn Ctrl-C and its kin into a byte on a pipe, so that it cannot strike in the middle of a frame."""
    reader, writer = os.pipe()
    heeded = (
        n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN
    )
    previous = {number: signal.signal(number, lambda *_: os.write(writer, b"!")) for number in heeded}
    try:
        yield reader
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        os.close(reader)
        os.close(writer)


class _Follower:
    """Shows one turn to its end, while it listens for answers and for Ctrl-C."""

    def __init__(self, client: Client, session_id: str, turn_id: str, display: Display) -> None:
        self._client = client
        self._session_id = session_id
        self._turn_id = turn_id
        self._display = display
        self._open: dict[str, events.ApprovalRequested] = {}
        self._asking: events.ApprovalRequested | None = None
        self._typed = b""
        self._input_ended = sys.stdin is None
        self._stopping = False
        self.lost_output = False

    def follow(self, interrupts: int) -> events.TurnEnded:
        while True:
            while event := self._client.next_event(self._session_id, 0):
                if event.turn_id == self._turn_id:
                    self._take(event.body)
                    if isinstance(event.body, events.TurnEnded):
                        return event.body
            if self._open and not self._asking and not self._stopping:
                self._ask(next(iter(self._open.values())))
            if self._asking and (b"\n" in self._typed or self._input_ended):
                self._answer(self._asking)
                continue
            watched = [self._client.fileno(), interrupts, *([_STDIN] if self._asking else [])]
            ready, _, _ = select.select(watched, [], [])
            if interrupts in ready:
                os.read(interrupts, 1)
                self._stop()
            elif _STDIN in ready:
                self._read_input()

    def _take(self, body: events.Body) -> None:
        try:
            self._display.show(body)
        except OSError as exc:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            # A broken pipe only means that the reader has had enough, as `head` has.
            if not isinstance(exc, BrokenPipeError):
                self._display.error(f"Cannot write the answer: {exc.strerror}.")
                self.lost_output = True
            self._stop()
        if isinstance(body, events.ApprovalRequested):
            self._open[body.approval_id] = body
        elif isinstance(body, events.ApprovalResolved):
            self._open.pop(body.approval_id, None)
            if self._asking and self._asking.approval_id == body.approval_id:
                self._asking = None
                self._display.remark("Answered elsewhere." if body.option_id else "That request has lapsed.")

    def _ask(self, request: events.ApprovalRequested) -> None:
        if os.isatty(_STDIN):
            import termios

            # What was typed before the question appeared is no answer to it.
            termios.tcflush(_STDIN, termios.TCIFLUSH)
            self._typed = b""
        self._asking = request
        self._display.ask(request)

    def _read_input(self) -> None:
        data = b""
        with suppress(OSError):
            data = os.read(_STDIN, 4096)
        self._typed += data
        self._input_ended = not data

    def _answer(self, request: events.ApprovalRequested) -> None:
        if self._typed:
            line, _, self._typed = self._typed.partition(b"\n")
            self._display.answered(echoed=os.isatty(_STDIN))
            if (option_id := choose(request, line.decode("utf-8-sig", errors="replace"))) is None:
                self._display.ask_again(request)
                return
        else:
            self._display.remark("There is no input to answer from, so the request is declined.")
            if (option_id := choose(request, "no")) is None:
                self._stop()
                return
        self._asking = None
        del self._open[request.approval_id]
        try:
            self._client.call(m.ApprovalAnswer(self._session_id, request.approval_id, option_id))
        except Refused as refusal:
            if refusal.reason != Reason.ALREADY_RESOLVED:
                raise
            self._display.remark(str(refusal))

    def _stop(self) -> None:
        self._client.notify(m.TurnCancel(self._session_id, self._turn_id, force=self._stopping))
        self._asking, self._stopping = None, True
