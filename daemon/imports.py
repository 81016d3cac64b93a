"""`provider.conversations`, and the `session.create` that imports one of them."""

import os
import secrets
import shlex
from collections.abc import Callable
from contextlib import suppress

import trio

from ..protocol import events
from ..protocol import methods as m
from ..protocol.errors import NotFound, Reason, Refused, StartFailed
from ..protocol.text import clip
from ..providers.config.command import CannotStart
from ..providers.conversations import MOST_LISTED, CannotList, Conversation, asking, claude_files
from ..providers.interface import Provider
from ..providers.process.manager import TreeManager
from .sessions.api import Imported, Sessions, checked_directory


def _is_in(conversation: Conversation, cwd: str) -> bool:
    with suppress(ValueError):  # An agent may say anything.
        return conversation.cwd is None or os.path.realpath(conversation.cwd) == os.path.realpath(cwd)
    return False


def _require_directory(conversation: Conversation | None, cwd: str) -> None:
    """A conversation whose directory has been moved or deleted may go on in any other."""
    if conversation and (held := conversation.cwd) and not _is_in(conversation, cwd) and os.path.isdir(held):  # noqa: PTH112
        message = f"The id is right, but that conversation was held in {held}, not in {cwd}."
        raise NotFound(f"{message} Import it there, or give --cwd {shlex.quote(held)}")


def _no_such_conversation(name: str, kind: str, id: str) -> Refused:
    advice = f"Choose an id from `turnkeeper import --list --provider {shlex.quote(name)}`"
    if kind == "acp":  # Some of these list only the directory that they run in.
        advice += ", or else run this where the conversation was held"
    return NotFound(f"`{name}` knows no conversation with the id `{clip(id)}`. {advice}.")


class Imports:
    def __init__(self, sessions: Sessions, trees: TreeManager, start_timeout: Callable[[], float]) -> None:
        self._sessions = sessions
        self._trees = trees
        self._start_timeout = start_timeout
        #: Agents that are only asked for a list do not count towards `max_processes`.
        self._asking = trio.CapacityLimiter(2)

    async def conversations(self, request: m.ProviderConversations) -> m.Conversations:
        provider, cwd = self._sessions.environments.provider_for(request), checked_directory(request.cwd)
        if request.provider == "demo" or provider.kind == "model":
            return {"conversations": []}  # These have no terminal, and keep none outside a session.
        try:
            if provider.kind == "claude":
                found = await trio.to_thread.run_sync(claude_files.conversations, provider.command.env, cwd)
            else:
                found = [one for one in await self._ask(provider, cwd, everywhere=False) if _is_in(one, cwd)]
        except CannotStart as exc:
            raise StartFailed(str(exc)) from None
        except CannotList as exc:
            message = (
                f"`{request.provider}` cannot list its conversations: {exc}. Find the id in its own terminal."
            )
            raise Refused.of(Reason.AGENT_ERROR, message) from None
        found.sort(key=lambda one: one.updated or 0, reverse=True)
        holders = self._sessions.describe.holders(request.provider)
        return {
            "conversations": [
                {
                    "agentSessionId": clip(one.id, 1024),
                    "title": one.title and clip(one.title),
                    "updated": one.updated,
                    "sessionId": holders.get(one.id),
                }
                for one in found[:MOST_LISTED]
            ]
        }

    async def _ask(self, provider: Provider, cwd: str, *, everywhere: bool) -> list[Conversation]:
        if provider.kind not in ("acp", "codex"):
            raise CannotList("its kind of provider has no list")
        async with self._asking:
            tree, seconds = self._trees.tree(f"program:list-{secrets.token_hex(6)}"), self._start_timeout()
            return await asking.ask(
                tree, provider.kind, provider.command, cwd, seconds, everywhere=everywhere
            )

    async def create(self, request: m.SessionCreate, id: str) -> str:
        """Import the conversation with this id. Returns the new session's id."""
        try:
            provider, cwd = self._sessions.environments.provider_for(request), checked_directory(request.cwd)
        except Refused:
            return await self._sessions.create(request)  # This refuses too, unless the request is a retry.
        found: Conversation | None = None
        history: list[events.Body] = []
        if provider.kind in ("claude", "codex"):
            # These resume a conversation in any directory, and would go on among the wrong files.
            with suppress(CannotList, CannotStart):
                found = await self._find(provider, cwd, id)
            _require_directory(found, cwd)
        if provider.kind == "claude":
            history = await trio.to_thread.run_sync(claude_files.history, provider.command.env, cwd, id)
        title = clip(found.title) if found and found.title else None
        try:
            return await self._sessions.create(request, Imported(title, history))
        except Refused as refusal:
            # An agent's own error seldom says whether the id or the directory is wrong.
            if refusal.reason in (Reason.NOT_FOUND, Reason.AGENT_ERROR):
                with suppress(CannotList, CannotStart):
                    if (found := await self._find(provider, cwd, id)) is None:
                        raise _no_such_conversation(request.provider, provider.kind, id) from None
                    _require_directory(found, cwd)
            raise

    async def _find(self, provider: Provider, cwd: str, id: str) -> Conversation | None:
        """Look for the conversation in every directory."""
        if provider.kind == "claude":
            return await trio.to_thread.run_sync(claude_files.find, provider.command.env, cwd, id)
        return next((one for one in await self._ask(provider, cwd, everywhere=True) if one.id == id), None)
