"""Tells the user's programs when a session needs attention. A session never waits for a hook."""

import logging
import re
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path
from urllib.parse import urlsplit

import trio
from attrs import evolve, field, frozen

from ...protocol import events
from ...protocol.errors import Reason
from ...protocol.outcomes import ending_of
from ...protocol.text import JsonObject, clip, dumps
from ...providers.config.command import python_module, read_command, read_environment
from ...providers.config.table import Table
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ..system import run_program
from ..system.side_tasks import contained

logger = logging.getLogger(__name__)

#: Most specific first. A hook runs once for an event, under the first matching trigger that it lists.
TRIGGERS = (
    "forced",
    "usage_limit",
    "turn_failed",
    "turn_ended",
    "job_ended",
    "approval",
    "question",
    "stall",
)
_MAX_BACKLOG = 1000
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")


@frozen(eq=False)
class Hook:
    name: str
    triggers: Collection[str]
    command: Command = field(repr=False)
    timeout: float
    #: Send the hook only the summary, instead of the JSON.
    as_text: bool = False


def read_hook(table: Table, number: int, folder: Path) -> Hook:
    triggers = [name.strip().lower().replace(".", "_").replace("-", "_") for name in table.names("on")]
    if unknown := set(triggers).difference(TRIGGERS):
        raise table.wrong("on", f"has {min(unknown)!r}, which is not one of: {', '.join(TRIGGERS)}")
    if (form := table.text("format", "json").strip().lower()) not in ("json", "text"):
        raise table.wrong("format", 'must be "json" or "text"')
    timeout = table.seconds("timeout", 10, allow_zero=False)
    if "url" in table and "command" in table:
        raise table.wrong("url", "cannot go with `command`; make two hooks of them")
    url = table.text("url", "").strip()
    command = _webhook_command(table, url, form) if url else read_command(table, folder)
    table.finish()
    return Hook(f"Hook {number}", triggers or TRIGGERS, command, timeout, form == "text")


def _webhook_command(table: Table, url: str, form: str) -> Command:
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username:
            raise ValueError
    except ValueError:
        raise table.wrong(
            "url", 'must be an address like "https://example.com/hook", with no login'
        ) from None
    headers = {"Content-Type": "application/json" if form == "json" else "text/plain; charset=utf-8"}
    headers |= table.variables("headers")
    if not all(
        re.fullmatch(r"[\w-]+:[ -~]*", f"{name}:{value}", re.ASCII) for name, value in headers.items()
    ):
        raise table.wrong("headers", "must hold names and values of printable ASCII")
    variable = "TURNKEEPER_WEBHOOK"
    argv = (*python_module(f"{__package__}.webhook"), variable)
    return Command(argv, read_environment(table) | {variable: dumps([url, headers])})


def _in_words(ended: events.TurnEnded | events.JobEnded, how: str = "") -> str:
    ending = ending_of(ended)
    return ": ".join(filter(None, (f"{ending.subject} {ending.result}{how}", ending.message)))


def _triggers_of(body: events.Body, waiting: Collection[str]) -> tuple[set[str], str]:
    """Return the triggers that the event matches, and a description of the event."""
    match body:
        case events.TurnEnded(outcome, forced, error=error):
            holds = {"forced": forced, "turn_failed": error or outcome == "interrupted", "turn_ended": True}
            holds["usage_limit"] = error is not None and error.reason in (
                Reason.USAGE_LIMIT,
                Reason.NO_CREDIT,
            )
            return {name for name in holds if holds[name]}, _in_words(body, " by killing the agent" * forced)
        case events.JobEnded():
            return {"job_ended"}, _in_words(body)
        case events.ApprovalRequested(approval_id=id, title=title) if id in waiting:
            return {"approval"}, f"waits for approval: {title or 'a tool call'}"
        case events.QuestionAsked(id, message) if id in waiting:
            return {"question"}, f"asks: {message}"
        case events.Notice(code="stall" | "crowded"):
            return {"stall"}, body.title
    return set(), ""


class Notifier:
    """Each hook runs for one event at a time, in order."""

    def __init__(self, trees: TreeManager, nursery: trio.Nursery) -> None:
        self._trees = trees
        self._nursery = nursery
        self._backlogs: dict[Hook, deque[JsonObject]] = {}
        self._finished = trio.lowlevel.ParkingLot()

    def tell(
        self, hooks: Sequence[Hook], session: JsonObject, new: list[events.Event], waiting: Collection[str]
    ) -> None:
        """Queue the hooks that `new` triggers. `waiting` has the ids of the open approvals and questions."""
        for event in new:
            triggers, description = _triggers_of(event.body, waiting)
            for hook in hooks if triggers else ():
                if matching := triggers.intersection(hook.triggers):
                    on = min(matching, key=TRIGGERS.index)
                    name = clip(session["title"] or session["sessionId"], 80)
                    summary = _UNPRINTABLE.sub(" ", f"{name}: {clip(description, 300)}")
                    message = {"on": on, "summary": summary, "session": session, "event": event.to_json()}
                    self._add(hook, message)

    def _add(self, hook: Hook, message: JsonObject) -> None:
        if hook not in self._backlogs:
            self._backlogs[hook] = deque(maxlen=_MAX_BACKLOG)
            self._nursery.start_soon(self._run_backlog, hook)
        if len(self._backlogs[hook]) == _MAX_BACKLOG:
            logger.warning("%s is %d events behind, so the oldest is dropped.", hook.name, _MAX_BACKLOG)
        self._backlogs[hook].append(message)

    async def _run_backlog(self, hook: Hook) -> None:
        while backlog := self._backlogs[hook]:
            with contained(hook.name):
                await self._run(hook, backlog.popleft())
        del self._backlogs[hook]
        self._finished.unpark_all()

    async def _run(self, hook: Hook, message: JsonObject) -> None:
        summary, session_id = message["summary"], message["session"]["sessionId"]
        text = summary if hook.as_text else dumps(message)
        variables = {"TURNKEEPER_SUMMARY": summary, "TURNKEEPER_SESSION": session_id}
        command = evolve(hook.command, env={**hook.command.env, **variables})
        outcome = await run_program.run(self._trees, command, "/", hook.timeout, f"{text}\n".encode())
        if outcome.status != 0:
            logger.warning("%s failed for session %s: %r", hook.name, session_id, outcome.complaint)

    async def finish(self) -> None:
        while self._backlogs:
            await self._finished.park()
