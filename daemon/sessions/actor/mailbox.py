"""A session's mailbox. It outlives a failed actor, so that no command is left without an answer."""

from collections import deque

import trio

from ....protocol.errors import Refused
from ..core.inputs import Command, Input, Request, Tick

#: A step need not yield, so an actor with a long mailbox lets other tasks run after this many inputs.
_INPUTS_A_PASS = 16


class Pending:
    """The answer to a command, once there is one. This is the machine's `Ticket`."""

    def __init__(self) -> None:
        self._answered = trio.Event()
        self._answer: object = None

    def settle(self, answer: object) -> None:
        self._answer = answer
        self._answered.set()

    async def wait(self) -> object:
        await self._answered.wait()
        if isinstance(self._answer, Refused):
            raise self._answer
        return self._answer


class Mailbox:
    def __init__(self) -> None:
        self._inputs: deque[tuple[float, Input]] = deque()
        self._arrived = trio.lowlevel.ParkingLot()
        self._in_a_row = 0
        self._unanswered: dict[Pending, None] = {}

    def __bool__(self) -> bool:
        return bool(self._inputs)

    @property
    def idle(self) -> bool:
        """Whether the actor is waiting, with nothing to do."""
        return bool(self._arrived)

    def post(self, input: Input) -> None:
        self._inputs.append((trio.current_time(), input))
        self._arrived.unpark()

    def ask(self, request: Request) -> Pending:
        """Does not yield, so commands take effect in the order in which this is called."""
        pending = Pending()
        self._unanswered[pending] = None
        self.post(Command(pending, request))
        return pending

    async def wait(self, deadline: float) -> None:
        if not self._inputs:
            with trio.move_on_at(deadline):
                await self._arrived.park()

    async def receive(self, deadline: float) -> Input:
        """The next input or a tick, whichever was due first, however far behind the actor is."""
        self._in_a_row = self._in_a_row + 1 if self._inputs else 0
        if self._in_a_row > _INPUTS_A_PASS:
            self._in_a_row = 0
            await trio.lowlevel.checkpoint()
        await self.wait(deadline)
        if not self._inputs or deadline < self._inputs[0][0]:
            return Tick(deadline)
        return self._inputs.popleft()[1]

    def answer(self, ticket: object, answer: object) -> None:
        if isinstance(ticket, Pending):
            self._unanswered.pop(ticket, None)
            ticket.settle(answer)

    def refuse_all(self, error: Refused) -> None:
        self._inputs.clear()
        for ticket in list(self._unanswered):
            self.answer(ticket, Refused.of(error.reason, str(error)))
