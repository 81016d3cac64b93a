"""For `attach`: shows the history, then live events, with a line for typing prompts."""

import re
import secrets
import signal
from contextlib import suppress

from ...protocol import acp
from ...protocol import methods as m
from ...protocol.client import Unreachable
from ...protocol.errors import Refused
from ...protocol.jsonrpc import Failure, Success
from ...protocol.transcript import text_of
from .connect.feed import Feed, has_open_job
from .exit_status import error_lines
from .follower import Follower
from .render.display import Display
from .render.event_lines import steering_outcome
from .terminal.text import Line

_STEER = re.compile(r"/steer(\s+|$)")


class Attachment(Follower):
    _takes_keys = _takes_prompts = True

    def __init__(self, feed: Feed, display: Display) -> None:
        super().__init__(feed, display)
        #: The steering calls that await a reply. That may take seconds, and Ctrl-C must work meanwhile.
        self._steering: list[tuple[m.TurnStart, list[Success | Failure]]] = []

    @property
    def _label(self) -> str | None:
        if not (self._keys and self._feed.caught_up):
            return None
        return super()._label or ("> " if self._display.live and self._keys.is_terminal else None)

    def _check_due(self) -> float:
        self._report_steering()
        if self._feed.caught_up and not self._keys:
            self._detach()
        return super()._check_due()

    def _reconnect(self, lost: Unreachable) -> None:
        super()._reconnect(lost)
        self._steering = [(start, self._feed.client.begin(start)) for start, _ in self._steering]

    def _steer(self, text: str) -> None:
        if not text:
            self._display.tell([Line("Type the text for the running turn after /steer.", "yellow")])
        else:
            start = m.TurnStart(self._feed.id, [acp.text_block(text)], secrets.token_hex(16), "steer")
            self._steering.append((start, []))  # If the connection is lost now, reconnecting sends it.
            self._steering[-1] = start, self._feed.client.begin(start)

    def _report_steering(self) -> None:
        for start, replies in self._steering:
            match replies:
                case [Failure() as failure]:
                    self._display.tell(error_lines(str(Refused.from_failure(failure))))
                    if self._display.live and not self._editor.text:
                        self._editor.replace(f"/steer {text_of(start.prompt[0])}")
                case [Success(result={"steered": False, "turnId": id})] if self._running not in (None, id):
                    self._display.tell([steering_outcome(self._feed.session, steered=False)])
        self._steering = [call for call in self._steering if not call[1]]

    def _entered(self, line: str) -> None:
        if command := _STEER.match(line):
            self._steer(line[command.end() :])
            return
        if not line.strip():
            return
        start = m.TurnStart(self._feed.id, [acp.text_block(line)], key=secrets.token_hex(16))
        try:
            try:
                self._feed.client.call(start)
            except Unreachable as lost:
                self._reconnect(lost)
                self._feed.client.call(start)  # The key keeps the prompt from running twice.
        except Refused as refusal:
            self._display.tell(error_lines(str(refusal)))
            self._editor.replace(line if self._display.live else "")
        else:
            if self._running:
                hint = " (/steer TEXT does not wait)" if self._feed.session.get("steerable") else ""
                self._display.tell([Line(f"Queued: {line}{hint}", "dim")])

    def _end_of_input(self) -> None:
        self._entered(self._editor.text)
        for start, _ in self._steering:
            with suppress(Refused):
                self._feed.client.call(start)  # By its key, this only waits for the first call's reply.
        self._report_steering()
        self._detach()

    def _signalled(self, number: int) -> None:
        if number != signal.SIGINT or not self._feed.caught_up:
            self._detach()
        elif self._running:
            self._stop(self._running, by_ctrl_c=True)
        elif self._editor.text:
            self._editor.replace("")
        elif has_open_job(self._feed.session):
            self._feed.client.notify(m.JobCancel(self._feed.id))
        else:
            self._display.tell([Line("No turn is running. Ctrl-D detaches.", "dim")])
