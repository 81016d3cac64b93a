"""One client's JSON-RPC conversation on `/rpc`."""

import trio

from ...protocol import jsonrpc
from ...protocol.convert import from_params
from ...protocol.errors import Reason, Refused
from ...protocol.methods import METHODS
from ...protocol.text import clip
from .feeds import Feeds
from .handshake import Visitor
from .host import Host
from .rpc import call
from .wire import Wire


class Connection:
    def __init__(self, visitor: Visitor, host: Host) -> None:
        self._local = visitor.local
        self._host = host
        self._wire = Wire(visitor.websocket)
        self._feeds = Feeds(host.supervisor, self._wire.send)

    async def run(self) -> None:
        async with self._wire.opened() as nursery:
            await nursery.start(self._feeds.run)
            while True:
                message = await self._wire.receive()
                # We make no requests, so a reply answers nothing; and JSON-RPC forbids answering it.
                if isinstance(message, jsonrpc.Success | jsonrpc.Failure):
                    continue
                if await self._wire.has_room(message):
                    await nursery.start(self._answer, message)

    async def close(self) -> None:
        await self._feeds.flush()
        await self._wire.close()

    async def _answer(
        self, message: jsonrpc.Request | jsonrpc.Notification, task_status: trio.TaskStatus[None]
    ) -> None:
        # The reader cannot resume before this task next waits, and `call` posts its command before
        # it does. That is what keeps one connection's commands in order, but for the case that `call` names.
        task_status.started()
        await self._wire.answer(message, self._call(message.method, message.params))

    async def _call(self, method: str, params: object) -> str:
        if method not in METHODS:
            message = f"There is no method `{clip(method)}`. Use one of: {', '.join(METHODS)}."
            raise Refused(Reason.NOT_FOUND, message, code=jsonrpc.METHOD_NOT_FOUND)
        return await call(from_params(params, METHODS[method]), self._host, self._feeds, local=self._local)
