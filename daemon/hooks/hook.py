"""A `[[hooks]]` table of `config.toml`, and the events that a hook can run for."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from attrs import field, frozen

from ...protocol import events
from ...protocol.errors import Reason
from ...protocol.jobs import RESERVE
from ...protocol.outcomes import ending_of
from ...protocol.text import dumps, loads
from ...providers.config.command import python_module, read_command, read_environment
from ...providers.config.table import Table
from ...providers.interface import Command

_WEBHOOK = "TURNKEEPER_WEBHOOK"

#: Most specific first. A hook runs once for an event, under the first matching trigger that it lists.
TRIGGERS = (
    "forced",
    "reserve",
    "usage_limit",
    "turn_failed",
    "turn_ended",
    "job_ended",
    "approval",
    "question",
    "stall",
)


@frozen
class Occasion:
    triggers: Collection[str]
    description: str
    #: Whether a person is needed, or a job has ended.
    important: bool


@frozen
class Circumstances:
    #: The ids of the open approvals and questions.
    waiting: Collection[str]
    #: A job deals with its own failed turns, and a parent with the ending of a task that it gave.
    in_job: bool
    ends_a_task: bool


def _in_words(ended: events.TurnEnded | events.JobEnded, how: str = "") -> str:
    ending = ending_of(ended)
    return ": ".join(filter(None, (f"{ending.subject} {ending.result}{how}", ending.message)))


def occasion_of(body: events.Body, now: Circumstances) -> Occasion | None:
    match body:
        case events.TurnEnded(outcome, forced, error=error):
            holds = {"forced": forced, "turn_failed": error or outcome == "interrupted", "turn_ended": True}
            holds["reserve"] = bool(error and error.reason == RESERVE)
            holds["usage_limit"] = error is not None and error.reason in (
                Reason.USAGE_LIMIT,
                Reason.NO_CREDIT,
            )
            important = bool(holds["turn_failed"]) and not now.in_job
            words = _in_words(body, " by killing the agent" * forced)
            return Occasion([name for name in holds if holds[name]], words, important)
        case events.JobEnded():
            return Occasion(["job_ended"], _in_words(body), not now.ends_a_task)
        case events.ApprovalRequested(approval_id=id, title=title) if id in now.waiting:
            return Occasion(["approval"], f"waits for approval: {title or 'a tool call'}", True)
        case events.QuestionAsked(id, message) if id in now.waiting:
            return Occasion(["question"], f"asks: {message}", True)
        case events.Notice(code="stall" | "crowded" as code):
            return Occasion(["stall"], body.title, code == "stall")
    return None


@frozen(eq=False)
class Hook:
    name: str
    #: With none, the hook runs when a person is needed or a job ends.
    triggers: Collection[str]
    command: Command = field(repr=False)
    timeout: float
    #: Send the hook only the summary, instead of the JSON.
    as_text: bool = False

    @property
    def destination(self) -> str:
        """A digest of its command or URL, which may be secret."""
        url = loads(self.command.env[_WEBHOOK])[0] if _WEBHOOK in self.command.env else None
        return hashlib.sha256(dumps([url or self.command.argv, self.as_text]).encode()).hexdigest()[:16]

    def trigger_for(self, occasion: Occasion) -> str | None:
        """The most specific of the occasion's triggers for which the hook runs."""
        wanted = self.triggers or (TRIGGERS if occasion.important else ())
        return next((name for name in TRIGGERS if name in occasion.triggers and name in wanted), None)


def by_key(hooks: Iterable[Hook]) -> dict[str, Hook]:
    """A hook's key outlasts restarts and reloads. Those with one destination differ by their order."""
    seen, keyed = Counter[str](), {}
    for hook in hooks:
        seen[hook.destination] += 1
        keyed[f"{hook.destination}-{seen[hook.destination]}"] = hook
    return keyed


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
    return Hook(f"Hook {number}", triggers, command, timeout, form == "text")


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
    argv = (*python_module(f"{__package__}.webhook"), _WEBHOOK)
    return Command(argv, read_environment(table) | {_WEBHOOK: dumps([url, headers])})
