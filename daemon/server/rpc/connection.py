"""One client's connection to `/rpc`."""

from contextlib import nullcontext

from ....protocol import methods as m
from ....protocol.convert import read_request
from ....protocol.errors import Refused
from ..channel import Call, Channel
from ..control import DaemonControl
from ..handshake import AcceptedClient
from . import methods
from .subscriptions import Subscriptions


class Connection:
    def __init__(self, client: AcceptedClient, control: DaemonControl) -> None:
        self._local = client.local
        self._control = control
        self._channel = Channel(client.websocket, client.outgoing)
        self._subscriptions = Subscriptions(control.sessions, self._channel)

    async def run(self) -> None:
        async with self._channel.opened() as nursery:
            await nursery.start(self._subscriptions.run)
            await self._channel.serve(nursery, self._answer)

    async def close(self) -> None:
        await self._subscriptions.flush()
        await self._channel.close()

    async def _answer(self, call: Call) -> str:
        call.placed.set()
        request = read_request(call.message, m.METHODS)
        if isinstance(request, m.RequestCancel):
            self._channel.cancel(request.request_id)
        try:
            with call.cancellable() if request.cancellable else nullcontext():
                return await methods.call(request, self._control, self._subscriptions, self._local)
        except Refused:
            # A creation with a key outlives its request, so that a client that was cut off can come back.
            if call.cancelled and isinstance(request, m.SessionCreate | m.SessionFork) and request.key:
                self._control.sessions.abandon(request.key)
            # So does a landing.
            landings = self._control.sessions.workspaces.landings
            landing = call.cancelled and isinstance(request, m.SessionLand | m.SessionUndoLanding) and request
            if landing and (too_late := await landings.stop(landing.session_id)):
                return landing.encode_result(too_late)
            raise
