"""A `[[hooks]]` table of `config.toml`."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from attrs import field, frozen

from ...protocol.text import dumps, loads
from ...providers.config.command import python_module, read_command, read_environment
from ...providers.config.table import Table
from ...providers.interface import Command
from .occasions import TRIGGERS, Occasion

_WEBHOOK = "TURNKEEPER_WEBHOOK"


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
