"""One editor's conversation on `/acp`: reads its messages in order, and answers each request."""

from contextlib import suppress
from typing import assert_never
from urllib.parse import parse_qs, urlsplit

import trio

from ....protocol import acp, jsonrpc
from ....protocol.acp import dig
from ....protocol.errors import Reason, Refused
from ....protocol.text import JsonObject, dumps
from ..handshake import Visitor
from ..host import Host
from ..wire import Wire
from . import catalog, requests
from .desk import Call, Desk


def _failure(refusal: Refused, id: jsonrpc.Id) -> jsonrpc.Failure:
    code = refusal.code
    # In ACP, the code of our other refusals has an editor offer ways to sign in, and we have none.
    if code == jsonrpc.SERVER_ERROR:
        code = acp.RESOURCE_NOT_FOUND if refusal.reason == Reason.NOT_FOUND else jsonrpc.INTERNAL_ERROR
    return jsonrpc.Failure(id, code, " ".join(str(refusal).split()), refusal.to_failure(id).data)


class Editor:
    def __init__(self, visitor: Visitor, host: Host) -> None:
        query = parse_qs(urlsplit(visitor.request.target.decode("latin-1")).query)
        self._provider = query["provider"][-1] if "provider" in query else None
        self._host = host
        self._wire = Wire(visitor.websocket, _failure, ignore_binary=True)
        #: None until `initialize`.
        self._desk: Desk | None = None
        self._calls: list[Call] = []

    async def run(self) -> None:
        async with self._wire.opened() as nursery:
            while True:
                match message := await self._wire.receive():
                    case jsonrpc.Request():
                        if await self._wire.has_room(message):
                            nursery.start_soon(self._answer, message, call := Call(message.id), nursery)
                            await call.placed.wait()
                    case jsonrpc.Notification("session/cancel", {"sessionId": str(session_id)}) if self._desk:
                        if type(seen := dig(message.params, "_meta", acp.SEQ)) is int and seen >= 0:
                            nursery.start_soon(self._desk.stop_late, session_id, seen)
                        else:
                            with suppress(Refused):
                                self._desk.stop(session_id)
                    case jsonrpc.Notification("$/cancel_request", {"requestId": id}):
                        for call in self._calls:
                            if call.id == id:
                                call.cancelled = True
                                call.cancel()
                    case jsonrpc.Success() | jsonrpc.Failure() if self._desk:
                        self._desk.take_answer(message)

    async def close(self) -> None:
        if self._desk:
            await self._desk.flush()
        await self._wire.close()

    async def _answer(self, message: jsonrpc.Request, call: Call, nursery: trio.Nursery) -> None:
        self._calls.append(call)
        try:
            await self._wire.answer(message, self._result(message, call, nursery))
        finally:
            self._calls.remove(call)
            call.replied.set()

    async def _result(self, message: jsonrpc.Request, call: Call, nursery: trio.Nursery) -> str:
        try:
            return dumps(await self._dispatch(requests.read(message), call, nursery))
        finally:
            call.placed.set()

    async def _dispatch(self, request: requests.Request, call: Call, nursery: trio.Nursery) -> JsonObject:
        # A cancel has to name the turns that it is for, so the reader waits until a prompt has one.
        # Any other request has taken its place in line by the time that it first waits.
        if not isinstance(request, requests.Prompt):
            call.placed.set()
        if isinstance(request, requests.Initialize):
            if self._desk is None:
                abilities = requests.Abilities.of(request.client_capabilities)
                client = dig(request.meta, acp.CLIENT)
                self._desk = Desk(self._host, self._wire, nursery, abilities, client)
            provider = self._provider or self._host.default_provider()
            return catalog.introduction(self._host.supervisor, provider)
        if self._desk is None:
            raise Refused(Reason.INVALID_PARAMS, "Send `initialize` first.", code=jsonrpc.INVALID_REQUEST)
        return await self._carry_out(request, call, self._desk)

    async def _carry_out(self, request: requests.InSession, call: Call, desk: Desk) -> JsonObject:
        match request:
            case requests.New() | requests.Load():
                with trio.CancelScope() as scope:
                    call.cancel = scope.cancel
                    if isinstance(request, requests.Load):
                        return await desk.load(request, call)
                    return await desk.create(self._provider_for_new(), request, call)
                raise Refused(Reason.BUSY, "The request was cancelled.", code=acp.REQUEST_CANCELLED)
            case requests.Resume():
                return await desk.resume(request, call)
            case requests.Follow():
                desk.follow(request, call)
            case requests.List():
                return await catalog.listing(self._host.supervisor, self._provider, request)
            case requests.Prompt():
                return await desk.prompt(request, call)
            case requests.SetMode(session_id, mode):
                await desk.configure(session_id, "mode", mode)
            case requests.SetConfigOption(session_id, name, value):
                return {"configOptions": await desk.configure(session_id, name, value)}
            case requests.Close(session_id):
                await desk.close(session_id)
            case requests.Delete(session_id):
                await desk.delete(session_id)
            case _:
                assert_never(request)
        return {}

    def _provider_for_new(self) -> str:
        if provider := self._provider or self._host.default_provider():
            return provider
        advice = "Install an agent, or name a provider: `turnkeeper acp --provider demo` needs no account."
        raise Refused(Reason.NOT_FOUND, f"No agent is installed, so there is no default provider. {advice}")
