"""`logs`: what a session has done."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress

import click

from ....protocol import events
from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.errors import Refused
from ....protocol.events import Event
from ....protocol.text import JsonObject
from ..args.lookup import find, session_argument
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..connect.feed import Feed, last_ending, open_requests
from ..follower import Follower
from ..render import asking
from ..render.display import Display, display_for
from ..terminal.tables import timestamp
from ..terminal.text import Line, hint, painted, printable, rows_of, show_json, write

#: For `--tail`: how many events are read at first, and how many more lines than asked for they must give.
#: The first lines of a range may be part of a message, or lack their tool call's title.
_FIRST_RANGE, _SPARE_LINES = 500, 50


class _LogDisplay(Display):
    """Gives its text to `write`. With `timestamps`, each line begins with the time of its event."""

    def __init__(self, write: Callable[[str], None], *, timestamps: bool) -> None:
        super().__init__(transcript=True)
        self.write = write
        self._timestamps = timestamps
        self._time = 0.0

    def show(self, event: events.Event) -> None:
        self._time = event.time or self._time  # A damaged event has no time.
        super().show(event)

    def _stamp(self) -> str:
        return painted(timestamp(self._time), "dim", sys.stdout) + " " if self._timestamps else ""

    def _say(self, text: str) -> None:
        if text:
            stamp, body = self._stamp(), text.removesuffix("\n")
            self.write(stamp * (not self._line_open) + body.replace("\n", f"\n{stamp}") + text[len(body) :])
            self._line_open = body == text

    def tell(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self.end_message()
            # The blank lines around a prompt would each have a time, and count towards the tail.
            if line != Line(""):
                self._say("".join(f"{row}\n" for row in rows_of(line, sys.stdout)))


@click.command()
@session_argument()
@click.option("-f", "--follow", is_flag=True, help="Go on showing what happens, until Ctrl-C.")
@click.option("-t", "--timestamps", is_flag=True, help="Begin each line with its local time.")
@click.option("-n", "--tail", type=click.IntRange(0, 10**9), metavar="N", help="Show only the last N lines.")
@click.option("--stderr", is_flag=True, help="Show the end of the agent's stderr instead.")
@json_and_target
def logs(
    target: Target, name: str, follow: bool, timestamps: bool, tail: int | None, stderr: bool, as_json: bool
) -> None:
    """Show a session's history.

    With --json, each line is an event, and has its time.
    """
    if stderr and timestamps:
        raise click.UsageError("The agent's stderr has no times. Leave out --timestamps.")
    with target.connect() as client:
        session = find(client, name)
        if stderr:
            _show_stderr(client, session, follow, tail, as_json)
            return
        display: Display
        if tail is not None and not as_json:
            display, after = _show_tail(client, session, tail, timestamps), session["lastSeq"]
        elif timestamps and not as_json:
            display, after = _LogDisplay(write, timestamps=True), 0
        else:
            display = display_for(session["sessionId"], as_json=as_json, transcript=True)
            after = 0 if tail is None else max(0, session["lastSeq"] - tail)
        if follow:
            sys.exit(Follower(Feed(target, client, session, after), display).follow())
        with closing(display):
            if tail is None or as_json:
                end = None if tail is None else session["lastSeq"] + 1
                for event in client.history(m.SessionHistory(session["sessionId"], after, end)):
                    display.show(Event.from_json(event))
                    display.clear_footer()
            for request in () if as_json else open_requests(client, session):
                display.present(request, whole_form=True)
                display.tell(asking.how_to_answer(request, target.program))


def _events_after(client: Client, session: JsonObject, after: int) -> Iterator[Event]:
    """A turn that was queued before the range and starts within it still gets its prompt."""
    queued: set[str | None] = set()
    for fields in client.history(m.SessionHistory(session["sessionId"], after, session["lastSeq"] + 1)):
        event = Event.from_json(fields)
        if isinstance(event.body, events.TurnQueued):
            queued.add(event.turn_id)
        elif isinstance(event.body, events.TurnStarted) and event.turn_id and event.turn_id not in queued:
            with suppress(Refused):  # The prompt may be damaged.
                prompt = client.call(m.TurnPrompt(session["sessionId"], event.turn_id))["prompt"]
                yield Event(event.seq, event.time, event.turn_id, events.TurnQueued(prompt))
        yield event


def _show_tail(client: Client, session: JsonObject, count: int, timestamps: bool) -> _LogDisplay:
    """Print the last lines, reading ever more of the history's end. Returns the display, to go on with."""
    length = _FIRST_RANGE + count
    while True:
        after, written = max(0, session["lastSeq"] - length), list[str]()
        display = _LogDisplay(written.append, timestamps=timestamps)
        for event in _events_after(client, session, after):
            display.show(event)
        if not (after and count) or sum(text.count("\n") for text in written) >= count + _SPARE_LINES:
            break
        length *= 4
    if count:
        write("".join("".join(written).splitlines(keepends=True)[-count:]))
    else:
        display.end_message()
    display.write = write
    return display


def _appended(before: str, now: str) -> str:
    """The text appended to `before` to make `now`. Both are tails, so `now` may have lost the start."""
    start = 0
    while not now.startswith(before[start:]):
        start += 1
    return now[len(before) - start :]


def _show_stderr(client: Client, session: JsonObject, follow: bool, tail: int | None, as_json: bool) -> None:
    request, shown = m.SessionStderr(session["sessionId"]), ""
    text = client.call(request)["text"]
    if not text and not session["process"]:
        # The daemon keeps the tail only while the agent is awake, and in the error of a turn that failed.
        error = (last_ending(client, session) or {}).get("error") or {}
        text = error.get("stderr") or ""
    if not text and not follow and not as_json:
        hint("There is no stderr from this session's agent.")
    if tail is not None:
        lines = text.splitlines(keepends=True)
        shown = "".join(lines[: max(0, len(lines) - tail)])
    while True:
        added, shown = _appended(shown, text), text or shown
        if as_json and (added or not follow):
            show_json({"sessionId": session["sessionId"], "text": added}, indent=None)
        elif added:
            write(printable(added).strip("\n") + "\n")
        if not follow:
            return
        time.sleep(0.5)
        text = client.call(request)["text"]
