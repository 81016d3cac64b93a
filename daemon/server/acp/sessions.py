"""The sessions that one editor has open, and the prompts for which it awaits a reply."""

import secrets
from contextlib import suppress
from functools import cache, partial
from typing import Any

import trio
from attrs import define

from ....protocol import acp, events, jsonrpc
from ....protocol import methods as m
from ....protocol.acp import dig
from ....protocol.errors import Invalid, NotFound, Reason, Refused, StorageError
from ....protocol.text import JsonObject, clip
from ...sessions.api import Authored, Pending, Sessions
from ..channel import Call, Channel
from . import catalog, requests, shapes
from .subscription import OpenRequests, Subscription, recall_call
from .updates import INTERRUPTED, UpdateBuilder, settings

_STOP_REASONS = ("end_turn", "max_tokens", "max_turn_requests", "refusal")


@define(eq=False)
class _Prompt:
    session_id: str
    turn_id: str
    call: Call
    cancelled: bool = False


def _reply(ended: events.Body, cancelled: bool) -> JsonObject:
    # After a cancel, ACP allows no other answer, whatever became of the turn.
    if cancelled:
        return {"stopReason": "cancelled"}
    match ended:
        case events.TurnEnded(error=error) if error:
            raise Refused.because(error)
        case events.TurnEnded("cancelled"):
            return {"stopReason": "cancelled"}
        case events.TurnEnded("completed", stop_reason=reason):
            return {"stopReason": reason if reason in _STOP_REASONS else "end_turn"}
    raise Refused.of(Reason.AGENT_EXITED, INTERRUPTED)


def _checked_cursor(after: Any, last: int) -> int:
    if type(after) is not int or not 0 <= after <= last:
        raise Invalid(f"The cursor {clip(repr(after))} is not from 0 to {last}. Load the session again.")
    return after


class OpenSessions:
    def __init__(
        self,
        sessions: Sessions,
        channel: Channel,
        nursery: trio.Nursery,
        capabilities: requests.ClientCapabilities,
        client: str | None,
    ) -> None:
        self._sessions = sessions
        self._channel = channel
        self._nursery = nursery
        self._capabilities = capabilities
        self._author = events.Author("editor", client or secrets.token_hex(8))
        # The prefix keeps this editor's keys apart from those of other clients.
        self._own_keys = f"acp:{self._author.id}:"
        self._may_return = client is not None
        self._requests = OpenRequests()
        self._open: dict[str, Subscription] = {}
        self._prompts: list[_Prompt] = []

    # Opening and closing

    async def create(self, provider: str, request: requests.New, call: Call) -> JsonObject:
        # A creation with a key outlives its connection. Only a client with a name can come back for it.
        given = dig(request.meta, acp.KEY) if self._may_return else None
        key = self._own_keys + given if given else None
        creation = m.SessionCreate(
            provider, request.cwd, mcp_servers=request.mcp_servers or [], key=key, env=request.env
        )
        try:
            session = self._sessions.get(await self._sessions.create(creation))
        except trio.Cancelled:
            if key and call.cancelled:
                self._sessions.abandon(key)
            raise
        self._subscribe(session.session_id, 0, call.replied, settled=session.last_seq)
        return {"sessionId": session.session_id, **self._opened(session, 0)}

    async def load(self, request: requests.Load, call: Call) -> JsonObject:
        last = (session := self._sessions.get(session_id := request.session_id)).last_seq
        after = _checked_cursor(dig(request.meta, acp.AFTER) or 0, last)
        subscription = self._subscribe(
            session_id, after, call.replied, history=last, settled=last, commands=True, cause=call
        )
        try:
            await self._take_mcp_servers(request)
            await subscription.cursor.reach(last)
            if subscription.cursor.failure:
                raise subscription.cursor.failure
        except BaseException:
            self._unsubscribe(session_id, subscription)
            raise
        return self._opened(session, last)

    async def resume(self, request: requests.Resume, call: Call) -> JsonObject:
        session = self._sessions.get(session_id := request.session_id)
        # If the editor has the session open already, the events that it has yet to get must not be skipped.
        after = None if session_id in self._open else session.last_seq
        self._subscribe(session_id, after, call.replied, commands=True)
        await self._take_mcp_servers(request)
        return self._opened(session, after)

    def follow(self, request: requests.Follow, call: Call) -> None:
        session_id, after, loaded = request.session_id, request.after, request.loaded
        # An error would close the session in the editor, whereas a subscription waits for the journal.
        with suppress(StorageError):
            _checked_cursor(loaded, _checked_cursor(after, self._sessions.last_seq(session_id)))
        self._subscribe(
            session_id, after, call.replied, history=loaded, settled=loaded, commands=request.commands
        )

    async def close(self, session_id: str) -> None:
        """Cancel only this editor's prompts: closing a tab must not end a job that it only watched."""
        self._sessions.last_seq(session_id)  # Refuses an unknown session.
        subscription, prompts = self._open.get(session_id), self._prompts_in(session_id)
        for prompt in reversed(prompts):
            self._cancel(prompt)
        for prompt in prompts:
            await prompt.call.replied.wait()
        if subscription and self._unsubscribe(session_id, subscription):
            await self._channel.send(*self._requests.withdraw(session_id))
        if session_id not in self._open:
            with suppress(Refused):
                await self._sessions.suspend_if_idle(session_id)

    async def flush(self) -> None:
        """Wait until the editor has every update, and the replies to its prompts whose turns have ended."""
        for session_id, subscription in list(self._open.items()):
            with suppress(Refused):
                await subscription.cursor.reach(self._sessions.last_seq(session_id))
        for prompt in self._unanswered():
            with suppress(Refused):
                if self._sessions.has(prompt.session_id, "turn.ended", prompt.turn_id):
                    await prompt.call.replied.wait()

    def _subscribe(
        self,
        session_id: str,
        after: int | None,
        opened: trio.Event,
        *,
        history: int = 0,
        settled: int = 0,
        commands: bool = False,
        cause: Call | None = None,
    ) -> Subscription:
        """Replace the session's subscription. With no `after`, the new one starts where the old one stops.

        `cause` is a request whose updates precede its reply, so a notification must announce the cursor.
        """
        builder = UpdateBuilder(
            self._capabilities,
            cache(lambda: self._sessions.get(session_id).cwd),
            partial(self._sessions.find, session_id, "turn.queued"),
            partial(recall_call, self._sessions, session_id),
            self._author,
            history=history,
            settled=settled,
        )
        if earlier := self._open.get(session_id):
            earlier.cursor.stop()
        cursor = self._sessions.events.follow(session_id, after or 0)
        self._open[session_id] = subscription = Subscription(
            self._sessions, session_id, cursor, builder, self._channel, self._requests, self._replies_to
        )
        announce = []
        if cause and self._may_return:
            params = {"sessionId": session_id, "after": after, "requestId": cause.id}
            announce.append(jsonrpc.encode(jsonrpc.Notification(acp.FOLLOWING, params)))

        async def run() -> None:
            if earlier and after is None:
                await subscription.cursor.take_over(earlier.cursor)
            await subscription.run(history, opened, commands=commands, announce=announce)
            self._unsubscribe(session_id, subscription)

        self._nursery.start_soon(run)
        return subscription

    def _unsubscribe(self, session_id: str, subscription: Subscription) -> bool:
        """Returns whether this was still the session's subscription."""
        subscription.cursor.stop()
        if current := self._open.get(session_id) is subscription:
            del self._open[session_id]
        return current

    def _opened(self, session: m.Session, seq: int | None) -> JsonObject:
        return {**settings(session.config_options, self._capabilities), "_meta": {acp.SEQ: seq}}

    async def _take_mcp_servers(self, request: requests.Load | requests.Resume) -> None:
        """Store the editor's MCP servers, whose addresses change between runs. With none, keep the old."""
        await self._sessions.use_mcp_servers(
            request.session_id, acp.complete_mcp_servers(request.mcp_servers or [])
        )

    # Turns

    async def prompt(self, request: requests.Prompt, call: Call) -> JsonObject:
        sessions, session_id = self._sessions, request.session_id
        key = self._own_keys + (dig(request.meta, acp.KEY) or secrets.token_hex(8))
        blocks = catalog.fitted(request.prompt, sessions.state(session_id).profile.accepts)
        # A client that retries a prompt without following the session has had none of that turn's events.
        retried = sessions.find(session_id, "key", key)
        after = retried.seq - 1 if retried else sessions.last_seq(session_id)
        turn_id, _ = await sessions.start_turn(Authored(session_id, blocks, key, author=self._author))
        prompt = _Prompt(session_id, turn_id, call)
        self._prompts = [*self._unanswered(), prompt]
        call.cancel = partial(self._cancel, prompt)
        call.placed.set()
        subscription = self._open.get(session_id) or self._subscribe(
            session_id, after, call.placed, cause=call
        )
        try:
            if not retried and self._busy_for_others(session_id):
                await subscription.warn(
                    "Your prompt waits for a turn that is running", "Stop ends them both."
                )
                # Some editors show a request only while they have a prompt open.
                await subscription.ask_what_is_open()
            # Only a new prompt releases a held queue, and an editor sends none while it awaits a reply.
            dropped = await sessions.drop_if_held(session_id, prompt.turn_id)
            ended = await sessions.events.ending(session_id, prompt.turn_id)
            if session_id in self._open:
                await self._open[session_id].cursor.reach(ended.seq)
        except NotFound:
            return {"stopReason": "cancelled"}  # The session has been deleted.
        if dropped and not prompt.cancelled:
            raise dropped
        return _reply(ended.body, prompt.cancelled)

    async def steer(self, request: requests.Steer) -> JsonObject:
        sessions, session = self._sessions, self._sessions.get(session_id := request.session_id)
        key = self._own_keys + "steer:" + (dig(request.meta, acp.KEY) or secrets.token_hex(8))
        editor_prompts = dig(request.meta, "steering", "idleBehavior") == "promptRequired"
        can_steer = session.steerable and session.state in ("running", "waiting")
        if editor_prompts and not can_steer and not sessions.has(session_id, "key", key):
            return {"outcome": "promptRequired", "reason": "noRunningTurn"}
        blocks = catalog.fitted(request.prompt, sessions.state(session_id).profile.accepts)
        _, steered = await sessions.start_turn(
            Authored(session_id, blocks, key, "steer", author=self._author)
        )
        return {"outcome": "injected" if steered else "startedNewTurn"}

    def _busy_for_others(self, session_id: str) -> bool:
        turn = (session := self._sessions.get(session_id)).turn
        return turn is not None and session.state != "cancelling" and not self._replies_to(turn.turn_id)

    def stop(self, session_id: str, seen: object) -> None:
        """Cancel this editor's prompts, the running turn and the job. Others' queued prompts stay.

        A Stop that is repeated after a reconnect gives the seq that it had `seen`, and spares later turns.
        """
        if type(seen) is int and seen >= 0:
            self._nursery.start_soon(self._sessions.cancel_if_seen, session_id, seen)
            return
        with suppress(Refused):
            # Cancel the last prompt first, or each would start as the one before it ended.
            for prompt in reversed(self._prompts_in(session_id)):
                self._cancel(prompt)
            self._sessions.stop_what_runs(self._sessions.state(session_id))

    def _cancel(self, prompt: _Prompt) -> None:
        prompt.cancelled = True
        with suppress(Refused):
            self._sessions.post(m.TurnCancel(prompt.session_id, prompt.turn_id))

    def _unanswered(self) -> list[_Prompt]:
        return [prompt for prompt in self._prompts if not prompt.call.replied.is_set()]

    def _prompts_in(self, session_id: str) -> list[_Prompt]:
        return [prompt for prompt in self._unanswered() if prompt.session_id == session_id]

    def _replies_to(self, turn_id: str | None) -> list[trio.Event]:
        return [prompt.call.replied for prompt in self._prompts if prompt.turn_id == turn_id]

    def take_answer(self, reply: jsonrpc.Success | jsonrpc.Failure) -> None:
        if answer := self._requests.settle(reply):
            with suppress(Refused):
                pending = self._sessions.post(answer)
                # An editor also cancels a form when its turn is stopped, and that needs no warning.
                if not isinstance(answer, m.QuestionAnswer) or answer.action != "cancel":
                    self._nursery.start_soon(self._warn_if_refused, answer, pending)

    async def _warn_if_refused(self, answer: m.ApprovalAnswer | m.QuestionAnswer, pending: Pending) -> None:
        # JSON-RPC cannot refuse a reply. With no warning, the person would think that the answer counted.
        try:
            await pending.wait()
        except Refused as refusal:
            if subscription := self._open.get(answer.session_id):
                name = answer.approval_id if isinstance(answer, m.ApprovalAnswer) else answer.question_id
                await subscription.warn("Your answer was not taken", refusal)
                await subscription.ask_again(name)

    async def configure(self, session_id: str, name: str, value: str | bool) -> list[JsonObject]:
        await self._sessions.change(m.SessionConfigure(session_id, {name: value}))
        session = self._sessions.get(session_id)
        if subscription := self._open.get(session_id):
            await subscription.cursor.reach(session.last_seq)
        return shapes.config_options(session.config_options, booleans=self._capabilities.boolean_options)
