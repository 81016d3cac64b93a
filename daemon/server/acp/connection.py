"""One editor's connection to `/acp`."""

from contextlib import suppress
from functools import partial
from typing import assert_never
from urllib.parse import parse_qs, urlsplit

import trio

from ....protocol import acp, jsonrpc
from ....protocol.acp import dig
from ....protocol.convert import read_request
from ....protocol.errors import Invalid, NotFound, Reason, Refused
from ....protocol.methods import SessionDelete
from ....protocol.text import JsonObject, dumps
from ..channel import Call, Channel
from ..control import DaemonControl
from ..handshake import AcceptedClient
from . import catalog, requests
from .sessions import OpenSessions


def _failure(refusal: Refused, id: jsonrpc.Id) -> jsonrpc.Failure:
    code = refusal.code
    # In ACP this code means "sign in first", and an editor would offer ways to do that.
    if code == jsonrpc.SERVER_ERROR:
        code = acp.RESOURCE_NOT_FOUND if refusal.reason == Reason.NOT_FOUND else jsonrpc.INTERNAL_ERROR
    return jsonrpc.Failure(id, code, " ".join(str(refusal).split()), refusal.to_failure(id).data)


class AcpConnection:
    def __init__(self, client: AcceptedClient, control: DaemonControl) -> None:
        query = parse_qs(urlsplit(client.request.target.decode("latin-1")).query)
        self._provider = query["provider"][-1] if "provider" in query else None
        self._control = control
        self._channel = Channel(client.websocket, client.outgoing, _failure, ignore_binary=True)
        #: None until `initialize`.
        self._sessions: OpenSessions | None = None

    async def run(self) -> None:
        async with self._channel.opened() as nursery:
            await self._channel.serve(nursery, partial(self._answer, nursery), self._notice)

    async def close(self) -> None:
        if self._sessions:
            await self._sessions.flush()
        await self._channel.close()

    def _notice(self, message: jsonrpc.Message) -> None:
        match message:
            case jsonrpc.Notification("session/cancel", {"sessionId": str(id)}) if self._sessions:
                self._sessions.stop(id, dig(message.params, "_meta", acp.SEQ))
            case jsonrpc.Notification("$/cancel_request", {"requestId": id}):
                self._channel.cancel(id)
            case jsonrpc.Success() | jsonrpc.Failure() if self._sessions:
                self._sessions.take_answer(message)

    async def _answer(self, nursery: trio.Nursery, call: Call) -> str:
        request = read_request(call.message, requests.REQUESTS, ignore_unknown=True)
        # A cancel that follows a prompt needs that prompt's turn id, so the reader waits until there is one.
        # Any other request has reached its session's mailbox by the time that it first waits.
        if not isinstance(request, requests.Prompt):
            call.placed.set()
        if isinstance(request, requests.Initialize):
            if self._sessions is None:
                capabilities = requests.ClientCapabilities.of(request.client_capabilities)
                client = dig(request.meta, acp.CLIENT)
                self._sessions = OpenSessions(
                    self._control.sessions, self._channel, nursery, capabilities, client
                )
            provider = self._provider or self._control.default_provider()
            return dumps(await catalog.introduction(self._control.sessions, provider))
        if self._sessions is None:
            raise Invalid("Send `initialize` first.", code=jsonrpc.INVALID_REQUEST)
        return dumps(await self._carry_out(request, call, self._sessions))

    async def _carry_out(self, request: requests.InSession, call: Call, sessions: OpenSessions) -> JsonObject:
        match request:
            case requests.New():
                with call.cancellable(acp.REQUEST_CANCELLED):
                    return await sessions.create(self._provider_for_new(request), request, call)
            case requests.Load():
                with call.cancellable(acp.REQUEST_CANCELLED):
                    return await sessions.load(request, call)
            case requests.Resume():
                return await sessions.resume(request, call)
            case requests.Follow():
                sessions.follow(request, call)
            case requests.List():
                return await catalog.listing(self._control.sessions, self._provider, request)
            case requests.Prompt():
                return await sessions.prompt(request, call)
            case requests.Steer():
                return await sessions.steer(request)
            case requests.SetMode(session_id, mode):
                await sessions.configure(session_id, "mode", mode)
            case requests.SetConfigOption(session_id, name, value):
                return {"configOptions": await sessions.configure(session_id, name, value)}
            case requests.Close(session_id):
                await sessions.close(session_id)
            case requests.Delete(session_id):
                with suppress(NotFound):
                    await self._control.delete_session(SessionDelete(session_id))
            case _:
                assert_never(request)
        return {}

    def _provider_for_new(self, request: requests.New) -> str:
        if provider := self._provider or self._control.default_provider(request.env):
            return provider
        advice = "Install an agent, or name a provider: `turnkeeper acp --provider demo` needs no account."
        raise NotFound(f"No agent is installed, so there is no default provider. {advice}")
