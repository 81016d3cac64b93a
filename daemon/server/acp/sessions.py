"""The sessions that one editor has open, and the prompts for which it awaits a reply."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio
from attrs import define, field

from ....protocol import acp, events, jsonrpc
from ....protocol import methods as m
from ....protocol.acp import dig
from ....protocol.errors import Reason, Refused
from ....protocol.limits import QUEUED_PROMPTS
from ....protocol.text import JsonObject, clip
from ...sessions.actor.mailbox import Pending
from ...sessions.core import turns
from ...sessions.core.state import State
from ...sessions.core.timeouts import can_be_suspended
from ...store.journal import Journal, StorageFailed
from ..channel import Channel
from ..control import DaemonControl
from . import catalog, requests
from .approvals import OpenRequests
from .subscription import Subscription, recall_call, turn_started_since
from .updates import INTERRUPTED, UpdateBuilder, settings

_STOP_REASONS = ("end_turn", "max_tokens", "max_turn_requests", "refusal")


@define(eq=False)
class Call:
    """A request of the editor's that has yet to be answered."""

    id: jsonrpc.Id
    #: What `$/cancel_request` does. Most requests are past recall as soon as they are read.
    cancel: Callable[[], object] = lambda: None
    cancelled: bool = False
    #: Set once the editor's next message may be read.
    placed: trio.Event = field(factory=trio.Event)
    replied: trio.Event = field(factory=trio.Event)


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
    raise Refused(Reason.AGENT_EXITED, INTERRUPTED)


def _held_by(journal: Journal, session_id: str) -> Refused:
    advice = "This prompt was dropped, as the agent cannot run. Send it again once that is put right."
    for turn_id in journal.latest(session_id, "turn.ended", QUEUED_PROMPTS + 1):
        match journal.find(session_id, "turn.ended", turn_id):
            case events.Event(body=events.TurnEnded(error=error)) if error:
                return Refused(error.reason, f"{advice} {error.message}")
    return Refused(Reason.BUSY, advice)


def _checked_cursor(after: Any, last: int) -> int:
    if type(after) is not int or not 0 <= after <= last:
        message = f"The cursor {clip(repr(after))} is not from 0 to {last}. Load the session again."
        raise Refused(Reason.INVALID_PARAMS, message)
    return after


class OpenSessions:
    def __init__(
        self,
        control: DaemonControl,
        channel: Channel,
        nursery: trio.Nursery,
        capabilities: requests.ClientCapabilities,
        client: str | None,
    ) -> None:
        self._supervisor = control.supervisor
        self._creator = control.creator
        self._journal = control.supervisor.resources.journal
        self._channel = channel
        self._nursery = nursery
        self._capabilities = capabilities
        # The journal then tells which prompts are this editor's, also on its next connection.
        self._own_keys = f"acp:{client or secrets.token_hex(8)}:"
        self._may_return = client is not None
        self._asks = OpenRequests()
        self._subscriptions: dict[str, Subscription] = {}
        self._prompts: list[_Prompt] = []

    # Opening and closing

    async def create(self, provider: str, request: requests.New, call: Call) -> JsonObject:
        # A creation with a key outlives its connection, which only a client with a name can profit by.
        given = dig(request.meta, acp.KEY) if self._may_return else None
        key = self._own_keys + given if given else None
        creation = m.SessionCreate(provider, request.cwd, mcp_servers=request.mcp_servers or [], key=key)
        try:
            session_id = await self._creator.create(creation)
        except trio.Cancelled:
            if key and call.cancelled:
                self._supervisor.nursery.start_soon(self._abandon, key)
            raise
        state = self._supervisor.state(session_id)
        self._watch(session_id, 0, call.replied, settled=state.seq)
        return {"sessionId": session_id, **self._opened(state, 0)}

    async def _abandon(self, key: str) -> None:
        with self._supervisor.containing(key):
            await self._creator.abandon(key)

    async def load(self, request: requests.Load, call: Call) -> JsonObject:
        state = self._supervisor.state(session_id := request.session_id)
        after = _checked_cursor(dig(request.meta, acp.AFTER) or 0, state.seq)
        subscription = self._watch(
            session_id, after, call.replied, history=state.seq, settled=state.seq, commands=True, cause=call
        )
        try:
            await self._take_mcp_servers(state, request.mcp_servers)
            await subscription.reach(state.seq)
            if subscription.failure:
                raise subscription.failure
        except BaseException:
            self._leave(session_id, subscription)
            raise
        return self._opened(state, state.seq)

    async def resume(self, request: requests.Resume, call: Call) -> JsonObject:
        state = self._supervisor.state(session_id := request.session_id)
        # If the editor has the session already, what it has yet to be told must not be skipped.
        after = None if session_id in self._subscriptions else state.seq
        self._watch(session_id, after, call.replied, commands=True)
        await self._take_mcp_servers(state, request.mcp_servers)
        return self._opened(state, after)

    def follow(self, request: requests.Follow, call: Call) -> None:
        # A refusal would end the session for this editor, whereas the subscription waits for the journal.
        with suppress(StorageFailed):
            last = self._journal.last_seq(request.session_id)
            _checked_cursor(request.loaded, _checked_cursor(request.after, last))
        self._watch(
            request.session_id,
            request.after,
            call.replied,
            history=request.loaded,
            settled=request.loaded,
            commands=request.commands,
        )

    async def close(self, session_id: str) -> None:
        """Stop this editor's prompts alone: to close a tab must not end a job that it only watched."""
        self._journal.require(session_id)
        subscription, prompts = self._subscriptions.get(session_id), self._prompts_in(session_id)
        for prompt in reversed(prompts):
            self._cancel(prompt)
        for prompt in prompts:
            await prompt.call.replied.wait()
        if subscription and self._leave(session_id, subscription):
            await self._channel.send(*self._asks.withdraw(session_id))
        with suppress(Refused):
            if session_id not in self._subscriptions and can_be_suspended(self._supervisor.state(session_id)):
                await self._supervisor.ask(session_id, m.SessionSuspend(session_id)).wait()

    async def delete(self, session_id: str) -> None:
        if self._journal.holds(session_id):
            await self._creator.delete(m.SessionDelete(session_id))

    async def flush(self) -> None:
        """Wait until the editor has been told everything, and has the replies to the turns that ended."""
        for session_id, subscription in list(self._subscriptions.items()):
            with suppress(Refused):
                await subscription.reach(self._journal.last_seq(session_id))
        for prompt in self._unanswered():
            with suppress(Refused):
                if self._journal.has(prompt.session_id, "turn.ended", prompt.turn_id):
                    await prompt.call.replied.wait()

    def _watch(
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

        `cause` is the request whose updates come before its reply, which so cannot give the cursor.
        """
        queued = partial(self._journal.find, session_id, "turn.queued")
        recall = partial(recall_call, self._journal, session_id)
        builder = UpdateBuilder(
            self._capabilities,
            lambda: self._supervisor.state(session_id).profile.cwd,
            queued,
            recall,
            self._own_keys,
            history=history,
            settled=settled,
        )
        if earlier := self._subscriptions.get(session_id):
            earlier.stop()
        subscription = Subscription(
            session_id, after or 0, builder, self._supervisor, self._channel, self._asks, self._replies_to
        )
        self._subscriptions[session_id] = subscription
        announce = []
        if cause and self._may_return:
            params = {"sessionId": session_id, "after": after, "requestId": cause.id}
            announce.append(jsonrpc.encode(jsonrpc.Notification(acp.FOLLOWING, params)))

        async def watch() -> None:
            if earlier and after is None:
                await subscription.take_over(earlier)
            await subscription.run(history, opened, commands=commands, announce=announce)
            self._leave(session_id, subscription)

        self._nursery.start_soon(watch)
        return subscription

    def _leave(self, session_id: str, subscription: Subscription) -> bool:
        """Returns whether the subscription was still the session's."""
        subscription.stop()
        if current := self._subscriptions.get(session_id) is subscription:
            del self._subscriptions[session_id]
        return current

    def _opened(self, state: State, seq: int | None) -> JsonObject:
        return {**settings(state.profile.options, self._capabilities), "_meta": {acp.SEQ: seq}}

    async def _take_mcp_servers(self, state: State, offered: list[JsonObject] | None) -> None:
        """An editor's own servers move from one run to the next. With none, it leaves those there are."""
        # One that the agent cannot use would keep it from starting ever again.
        usable = (None, *state.profile.mcp_transports)
        servers = [one for one in acp.complete_mcp_servers(offered or []) if one.get("type") in usable]
        if servers and not state.profile.archived:
            await self._supervisor.replace_mcp_servers(state.profile.id, servers)

    # Turns

    async def prompt(self, request: requests.Prompt, call: Call) -> JsonObject:
        state = self._supervisor.state(session_id := request.session_id)
        key = self._own_keys + (dig(request.meta, acp.KEY) or secrets.token_hex(8))
        start = m.TurnStart(session_id, catalog.fitted(request.prompt, state.profile.accepts), key)
        # A retry is no new work, so a daemon that is draining must not refuse it.
        if retried := self._journal.find(session_id, "key", key):
            turn_id = turns.retried(start, retried)
        else:
            turn_id = str(await self._supervisor.ask(session_id, start).wait())
        prompt = _Prompt(session_id, turn_id, call)
        self._prompts = [*self._unanswered(), prompt]
        call.cancel = partial(self._cancel, prompt)
        call.placed.set()
        # A client that retries without following has had nothing of the turn, however far that has got.
        after = retried.seq - 1 if retried else state.seq
        subscription = self._subscriptions.get(session_id) or self._watch(
            session_id, after, call.placed, cause=call
        )
        try:
            if not retried and self._busy_for_others(session_id):
                await subscription.warn(
                    "Your prompt waits for a turn that is running", "Stop ends them both."
                )
                # Some editors show a request only while they have a prompt open.
                await subscription.ask_what_is_open()
            obstacle = await self._leave_queue(prompt)
            ended = await self._supervisor.turn_ended(session_id, turn_id)
            if session_id in self._subscriptions:
                await self._subscriptions[session_id].reach(ended.seq)
        except Refused as refusal:
            if refusal.reason != Reason.NOT_FOUND:
                raise
            return {"stopReason": "cancelled"}  # The session has been deleted.
        if obstacle and not prompt.cancelled:
            raise obstacle
        return _reply(ended.body, prompt.cancelled)

    async def _leave_queue(self, prompt: _Prompt) -> Refused | None:
        """Only a new prompt releases a held queue, and an editor sends none while it awaits a reply."""
        while True:
            committed = self._journal.next_commit(session_id := prompt.session_id)
            if prompt.turn_id not in (state := self._supervisor.state(session_id)).queue:
                return None
            if state.queue_held:
                await self._supervisor.ask(session_id, m.TurnCancel(session_id, prompt.turn_id)).wait()
                return _held_by(self._journal, session_id)
            await committed.wait()

    def _busy_for_others(self, session_id: str) -> bool:
        state = self._supervisor.state(session_id)
        return state.turn is not None and state.label != "cancelling" and not self._replies_to(state.turn.id)

    def stop(self, session_id: str) -> None:
        """Cancel this editor's prompts, and the running turn, whoever began it. Others' queued ones stay."""
        turn = self._supervisor.state(session_id).turn
        # Last first, or each would start as the one before it ended.
        for prompt in reversed(self._prompts_in(session_id)):
            self._cancel(prompt)
        if turn:
            self._supervisor.ask(session_id, m.TurnCancel(session_id, turn.id))

    async def stop_late(self, session_id: str, seen: int) -> None:
        """For a Stop that may be old, or a repeat: it was not meant for a turn that began after `seen`."""
        with self._supervisor.containing(session_id):
            state = self._supervisor.state(session_id)
            if state.turn and not await turn_started_since(self._journal, session_id, min(seen, state.seq)):
                self._supervisor.ask(session_id, m.TurnCancel(session_id, state.turn.id))

    def _cancel(self, prompt: _Prompt) -> None:
        prompt.cancelled = True
        with suppress(Refused):
            self._supervisor.ask(prompt.session_id, m.TurnCancel(prompt.session_id, prompt.turn_id))

    def _unanswered(self) -> list[_Prompt]:
        return [prompt for prompt in self._prompts if not prompt.call.replied.is_set()]

    def _prompts_in(self, session_id: str) -> list[_Prompt]:
        return [prompt for prompt in self._unanswered() if prompt.session_id == session_id]

    def _replies_to(self, turn_id: str | None) -> list[trio.Event]:
        return [prompt.call.replied for prompt in self._prompts if prompt.turn_id == turn_id]

    def take_answer(self, reply: jsonrpc.Success | jsonrpc.Failure) -> None:
        if answer := self._asks.settle(reply):
            with suppress(Refused):
                pending = self._supervisor.ask(answer.session_id, answer)
                # An editor dismisses a form when its turn is stopped, too.
                if not isinstance(answer, m.QuestionAnswer) or answer.action != "cancel":
                    self._nursery.start_soon(self._warn_if_refused, answer, pending)

    async def _warn_if_refused(self, answer: m.ApprovalAnswer | m.QuestionAnswer, pending: Pending) -> None:
        # A reply cannot be replied to, and the person would take their answer to have counted.
        try:
            await pending.wait()
        except Refused as refusal:
            if subscription := self._subscriptions.get(answer.session_id):
                await subscription.warn("Your answer was not taken", str(refusal))
                await subscription.ask_again(
                    answer.approval_id if isinstance(answer, m.ApprovalAnswer) else answer.question_id
                )

    async def configure(self, session_id: str, name: str, value: str | bool) -> list[JsonObject]:
        await self._supervisor.ask(session_id, m.SessionConfigure(session_id, {name: value})).wait()
        state = self._supervisor.state(session_id)
        if subscription := self._subscriptions.get(session_id):
            await subscription.reach(state.seq)
        options: list[JsonObject] = settings(state.profile.options, self._capabilities).get(
            "configOptions", []
        )
        return options
