"""One client's JSON-RPC conversation on `/rpc`."""

import trio

from ....protocol import jsonrpc
from ....protocol.convert import from_params
from ....protocol.errors import Reason, Refused
from ....protocol.methods import METHODS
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
        self._channel = Channel(client.websocket)
        self._subscriptions = Subscriptions(control.supervisor, self._channel.send)

    async def run(self) -> None:
        async with self._channel.opened() as nursery:
            await nursery.start(self._subscriptions.run)
            while True:
                message = await self._channel.receive()
                # We make no requests, so a reply answers nothing; and JSON-RPC forbids answering it.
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
        # The reader cannot resume before this task next waits, and `call` posts its command before
        # it does. That is what keeps one connection's commands in order, but for the case that `call` names.
        task_status.started()
        await self._channel.answer(message, self._call(message.method, message.params))

    async def _call(self, method: str, params: object) -> str:
        if method not in METHODS:
            message = f"There is no method `{clip(method)}`. Use one of: {', '.join(METHODS)}."
            raise Refused(Reason.NOT_FOUND, message, code=jsonrpc.METHOD_NOT_FOUND)
        return await call(
            from_params(params, METHODS[method]), self._control, self._subscriptions, local=self._local
        )
