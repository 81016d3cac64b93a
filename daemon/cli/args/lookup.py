"""Finds a session by the name that the user typed, and completes such names in a shell."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, TypeAlias

import click
from attrs import evolve
from click.shell_completion import CompletionItem

from ....protocol import methods as m
from ....protocol.client import Client, Unreachable
from ....protocol.errors import NotFound, Refused, StorageError
from ....protocol.home import Home
from ....protocol.text import JsonObject, clip
from ...system.home_lock import is_running
from ..terminal.text import one_line
from .options import F, target_of

Completer: TypeAlias = Callable[[click.Context, click.Parameter, str], list[CompletionItem]]

#: How long Tab waits for a daemon that does not answer.
_COMPLETION_SECONDS = 3
_WHOLE_ID = re.compile(r"[0-9a-f]{12}")
_MOST_URGENT_FIRST = ("waiting", "stuck", "cancelling", "running", "starting", "idle")


def session_pages(client: Client, **filters: Any) -> Iterator[list[JsonObject]]:
    """Yield the sessions that match the filters, newest first. There is always one page, if only empty."""
    cursor = None
    while True:
        page = client.call(m.SessionList(cursor=cursor, limit=1000, **filters))
        yield [*page["sessions"]]
        if not (cursor := page["cursor"]):
            return


def sessions(client: Client, **filters: Any) -> Iterator[JsonObject]:
    return chain.from_iterable(session_pages(client, **filters))


def awake_sessions(client: Client, **filters: Any) -> list[JsonObject]:
    # Ask by state, so that the cost does not grow with the number of suspended sessions.
    found = (s for state in _MOST_URGENT_FIRST for s in sessions(client, state=state, **filters))
    return list({session["sessionId"]: session for session in found}.values())


def with_unlanded(client: Client, found: list[JsonObject], timeout: float | None = None) -> list[JsonObject]:
    """Set `unlanded` in each session that has a worktree, unless git takes longer than `timeout`."""
    if by_id := {session["sessionId"]: session for session in found if session["worktree"]}:
        for worktree in client.call(m.SessionUnlanded(list(by_id), timeout))["worktrees"]:
            by_id[worktree["sessionId"]] |= {"unlanded": worktree["work"], "landed": worktree["landed"]}
    return found


def _fit(session: JsonObject, typed: str) -> tuple[bool, ...]:
    """How well the name fits. The better fit is the greater."""
    title, tree = (session["title"] or "").strip(), session["worktree"] or {}
    if title.casefold() == typed.casefold():
        # Worktrees break no tie here. Of the sandboxed sessions with one title, the oldest has it for a name.
        return True, title == typed
    in_worktree = tree.get("name", "").casefold() == typed.casefold()
    # A fork shares its original's worktree, whose name still stands for the original.
    made_worktree = in_worktree and tree["creatorId"] == session["sessionId"]
    return False, made_worktree, in_worktree


def find(client: Client, typed: str) -> JsonObject:
    """The one session with this id, start of an id, title or worktree. Letter case does not matter."""
    if not (name := typed.strip().casefold()):
        raise click.UsageError("The session's ID is empty.")
    if _WHOLE_ID.fullmatch(name):
        with suppress(NotFound):
            return client.call(m.SessionGet(name))
    found = list(sessions(client, archived=True, name=name))
    # Exact names win. Otherwise a title such as `db` would be ambiguous once some id began with it.
    best = max((_fit(session, typed.strip()) for session in found), default=None)
    match [session for session in found if _fit(session, typed.strip()) == best]:
        case [session]:
            return session
        case []:
            message = f"There is no session `{clip(typed)}`. `turnkeeper ls --all` lists them."
        case several:
            listed = (f"\n{s['sessionId']}  {s['state']}  {one_line(s['title'] or '')}" for s in several[:10])
            message = f"`{clip(typed)}` fits {len(several)} sessions. Give one's id:{''.join(listed)}"
    raise NotFound(message)


def find_id(client: Client, typed: str) -> str:
    """Like `find`, but returns the id, and takes a damaged session's whole id so that it can be removed."""
    try:
        return str(find(client, typed)["sessionId"])
    except StorageError:
        if _WHOLE_ID.fullmatch(typed):
            return typed
        raise


def _give_up_soon(silent_seconds: int) -> None:
    if silent_seconds >= _COMPLETION_SECONDS:
        raise Unreachable


def completer(offers: Callable[[Client, click.Context, str], dict[str, str]]) -> Completer:
    """Decorates a function that is given the start of a word, and returns words with their descriptions."""

    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[CompletionItem]:
        # Pressing Tab starts no daemon, and prints no error.
        with suppress(OSError, Refused, click.ClickException):
            target = evolve(target_of(context), seconds=_COMPLETION_SECONDS)
            if target.is_remote or is_running(Home.find()):
                with target.connect(start=False, on_silence=_give_up_soon) as client:
                    found = offers(client, context, begun)
                words = (word for word in found if word.startswith(begun))
                return [CompletionItem(one_line(word), help=one_line(found[word])) for word in words]
        return []

    return complete


@completer
def complete_session(client: Client, _: click.Context, begun: str) -> dict[str, str]:
    found = client.call(m.SessionList(archived=True, id_prefix=begun or None))["sessions"]
    offers = {session["sessionId"]: f"{session['state']} {session['title'] or ''}" for session in found}
    for session in client.call(m.SessionList(archived=True))["sessions"] if begun else found:
        for name in filter(None, (session["title"], (session["worktree"] or {}).get("name"))):
            offers.setdefault(name, f"{session['state']} {session['sessionId']}")
    return offers


@completer
def complete_provider(client: Client, *_: object) -> dict[str, str]:
    return {p["name"]: p["description"] for p in client.call(m.ProviderList())["providers"] if p["available"]}


def session_argument(*, many: bool = False) -> Callable[[F], F]:
    name, metavar, count = ("names", "ID...", -1) if many else ("name", "ID", 1)
    return click.argument(name, metavar=metavar, nargs=count, required=True, shell_complete=complete_session)


def provider_option(text: str, **settings: Any) -> Callable[[F], F]:
    return click.option("--provider", metavar="NAME", shell_complete=complete_provider, help=text, **settings)


def descendants(client: Client, session: JsonObject) -> list[JsonObject]:
    """Oldest first, each followed by its own."""
    if not session.get("delegate"):
        return []
    children = list(sessions(client, parent_id=session["sessionId"], archived=True))
    return [member for child in reversed(children) for member in (child, *descendants(client, child))]
