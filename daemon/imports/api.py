"""`provider.conversations`, and the `session.create` that imports one of them."""

import os
import secrets
import shlex
from collections.abc import Callable
from contextlib import suppress

import trio

from ...protocol import events, results
from ...protocol import methods as m
from ...protocol.errors import Reason, Refused
from ...protocol.text import clip
from ...providers.config.command import CannotStart
from ...providers.conversations import asking, claude_files
from ...providers.conversations.values import MOST_LISTED, CannotList, Conversation
from ...providers.interface import Provider
from ...providers.process.manager import TreeManager
from ..sessions.api import Sessions, checked_directory


def _is_in(conversation: Conversation, cwd: str) -> bool:
    with suppress(ValueError):  # An agent may say anything.
        return conversation.cwd is None or os.path.realpath(conversation.cwd) == os.path.realpath(cwd)
    return False


class Imports:
    def __init__(self, sessions: Sessions, trees: TreeManager, start_timeout: Callable[[], float]) -> None:
        self._sessions = sessions
        self._trees = trees
        self._start_timeout = start_timeout
        #: Agents that are only asked for a list do not count towards `max_processes`.
        self._asking = trio.CapacityLimiter(2)

    async def conversations(self, request: m.ProviderConversations) -> results.Conversations:
        provider, cwd = self._sessions.provider_for(request), checked_directory(request.cwd)
        try:
            if provider.kind == "claude":
                found = await trio.to_thread.run_sync(claude_files.conversations, provider.command.env, cwd)
            else:
                found = [one for one in await self._ask(provider, cwd, everywhere=False) if _is_in(one, cwd)]
        except CannotStart as exc:
            raise Refused(Reason.START_FAILED, str(exc)) from None
        except CannotList as exc:
            message = (
                f"`{request.provider}` cannot list its conversations: {exc}. Find the id in its own terminal."
            )
            raise Refused(Reason.AGENT_ERROR, message) from None
        found.sort(key=lambda one: one.updated or 0, reverse=True)
        holders = self._sessions.holders(request.provider)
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
            raise CannotList("it keeps none outside Turnkeeper's sessions")
        async with self._asking:
            tree, seconds = self._trees.tree(f"program:list-{secrets.token_hex(6)}"), self._start_timeout()
            return await asking.ask(
                tree, provider.kind, provider.command, cwd, seconds, everywhere=everywhere
            )

    async def create(self, request: m.SessionCreate, id: str) -> str:
        """Import the conversation with this id. Returns the new session's id."""
        history: list[events.Body] = []
        # `create` refuses a bad provider or directory, unless the request is a retry that needs neither.
        with suppress(Refused):
            if (provider := self._sessions.provider_for(request)).kind == "claude":
                arguments = provider.command.env, checked_directory(request.cwd), id
                history = await trio.to_thread.run_sync(claude_files.history, *arguments)
        try:
            return await self._sessions.create(request, history)
        except Refused as refusal:
            if refusal.reason in (Reason.NOT_FOUND, Reason.AGENT_ERROR):
                with suppress(CannotList, CannotStart):
                    await self._require_conversation(request, id)
            raise

    async def _require_conversation(self, request: m.SessionCreate, id: str) -> None:
        """After a failed import: refuse with a message that says whether the id or the directory is wrong."""
        provider, cwd = self._sessions.provider_for(request), checked_directory(request.cwd)
        if provider.kind == "claude":
            found = await trio.to_thread.run_sync(claude_files.find, provider.command.env, cwd, id)
        else:
            found = next(
                (one for one in await self._ask(provider, cwd, everywhere=True) if one.id == id), None
            )
        if found is None:
            # Some agents list only the directory that they run in.
            also = ", or else run this where it was held" * (provider.kind == "acp")
            advice = f"Choose an id from `turnkeeper import --list --provider {shlex.quote(request.provider)}`{also}"
            raise Refused(
                Reason.NOT_FOUND,
                f"`{request.provider}` knows no conversation with the id `{clip(id)}`. {advice}.",
            )
        if found.cwd and not _is_in(found, cwd):
            held = clip(found.cwd, 1000)
            advice = f"Import it there, or give --cwd {shlex.quote(held)}"
            raise Refused(
                Reason.NOT_FOUND,
                f"The id is right, but that conversation was held in {held}, not in {cwd}. {advice}",
            )
