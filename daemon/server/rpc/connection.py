"""One client's connection to `/rpc`: reads its messages in order, and answers each request."""

import trio

from ....protocol import jsonrpc
from ....protocol import methods as m
from ....protocol.convert import from_params
from ....protocol.errors import Reason, Refused
from ....protocol.text import clip
from ..channel import Channel
from ..control import DaemonControl
from ..handshake import AcceptedClient
from .methods import call
from .subscriptions import Subscriptions


class Connection:
    def __init__(self, client: AcceptedClient, control: DaemonControl) -> None:
        self._local = client.local
        self._control = control
        self._channel = Channel(client.websocket, client.outgoing)
        self._subscriptions = Subscriptions(control.sessions, self._channel)
        #: The requests in flight that `request.cancel` can end, each with its id.
        self._cancellable: dict[trio.CancelScope, jsonrpc.Id] = {}

    async def run(self) -> None:
        async with self._channel.opened() as nursery:
            await nursery.start(self._subscriptions.run)
            while True:
                message = await self._channel.receive()
                # The daemon makes no requests here, so a reply is stray. JSON-RPC forbids answering it.
                if isinstance(message, jsonrpc.Success | jsonrpc.Failure):
                    continue
                if await self._channel.has_room(message):
                    await nursery.start(self._answer, message)

    async def close(self) -> None:
        await self._subscriptions.flush()
        await self._channel.close()

    async def _answer(
        self, message: jsonrpc.Request | jsonrpc.Notification, task_status: trio.TaskStatus[None]
    ) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()  # The subscriptions' nursery may have closed.
        # The reader cannot resume until this task waits, and `Sessions` posts a command before waiting.
        # So one connection's commands take effect in order.
        task_status.started()
        id = message.id if isinstance(message, jsonrpc.Request) else None
        await self._channel.answer(message, self._call(id, message.method, message.params))

    async def _call(self, id: jsonrpc.Id, method: str, params: object) -> str:
        if method not in m.METHODS:
            message = f"There is no method `{clip(method)}`. Use one of: {', '.join(m.METHODS)}."
            raise Refused(Reason.NOT_FOUND, message, code=jsonrpc.METHOD_NOT_FOUND)
        request = from_params(params, m.METHODS[method])
        if isinstance(request, m.RequestCancel):
            for scope, its_id in self._cancellable.items():
                if its_id == request.request_id:
                    scope.cancel()
        with trio.CancelScope() as scope:
            if request.cancellable:
                self._cancellable[scope] = id
            try:
                return await call(request, self._control, self._subscriptions, self._local)
            finally:
                self._cancellable.pop(scope, None)
        # A creation with a key outlives its request, so that a client that was cut off can come back for it.
        if isinstance(request, m.SessionCreate | m.SessionFork) and request.key:
            self._control.sessions.abandon(request.key)
        raise Refused(Reason.BUSY, "The request was cancelled.")
