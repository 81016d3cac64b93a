"""A translator's requests to its agent, written in the order in which they happen.

An exchange is a generator. It yields what it has to report or write. When it yields an `Ask`, that request
is sent, and the exchange goes on with the reply once the agent gives it. Other lines are heard meanwhile.
"""

import itertools
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Self, TypeAlias, TypeVar

from attrs import frozen

from ...protocol import jsonrpc
from ...protocol.errors import Problem, Reason
from ...protocol.text import JsonObject
from ..interface import Finished, Lost, Output, Steered, Write
from .common import write

T = TypeVar("T")


@frozen
class Ask:
    method: str
    params: JsonObject


Reply: TypeAlias = jsonrpc.Success | jsonrpc.Failure
Exchange: TypeAlias = Generator[Output | Ask, Reply, T]


class GiveUp(Exception):
    """Ends an exchange, and reports that the process is `Lost`."""

    def __init__(self, why: Problem | str, **details: bool) -> None:
        self.report = Lost(Problem(Reason.START_FAILED, why) if isinstance(why, str) else why, **details)

    @classmethod
    def importing(cls, why: str) -> Self:
        """Starting afresh instead would leave an empty conversation with the agent."""
        return cls(Problem(Reason.NOT_FOUND, f"The conversation could not be imported: {why}"), refused=True)

    @classmethod
    def resuming(cls, cause: str) -> Self:
        """For an error that may pass, so that the conversation is kept."""
        return cls(f"The agent could not resume the conversation: {cause}", resuming=True, answered=True)

    @classmethod
    def to_another_process(cls, cause: str) -> Self:
        advice = "Close it there, then prompt again."
        return cls(f"The conversation is open in another process ({cause}). {advice}")


def result_of(reply: Reply) -> JsonObject:
    """Empty for an error, and for a result that is not an object."""
    return reply.result if isinstance(reply, jsonrpc.Success) and isinstance(reply.result, dict) else {}


class Exchanges:
    def __init__(
        self, encode: Callable[[jsonrpc.Request], Write] = write, id_type: Callable[[int], jsonrpc.Id] = int
    ) -> None:
        self._encode = encode
        self._ids: Iterator[jsonrpc.Id] = map(id_type, itertools.count(1))
        self._waiting: dict[jsonrpc.Id, Exchange[None]] = {}

    def send(self, method: str, params: JsonObject) -> Write:
        """Make a request whose reply does not matter."""
        return self._encode(jsonrpc.Request(next(self._ids), method, params))

    def run(self, exchange: Exchange[None], reply: Reply | None = None) -> list[Output]:
        """Run the exchange until it ends or waits for a reply."""
        outputs: list[Output] = []
        try:
            step = next(exchange) if reply is None else exchange.send(reply)
            while not isinstance(step, Ask):
                outputs.append(step)
                step = next(exchange)
        except StopIteration:
            return outputs
        except GiveUp as ending:
            return [*outputs, ending.report]
        self._waiting[id := next(self._ids)] = exchange
        return [*outputs, self._encode(jsonrpc.Request(id, step.method, step.params))]

    def answered(self, reply: Reply) -> list[Output]:
        """A reply with an unknown id is ignored, as is a second reply to one request."""
        exchange = self._waiting.pop(reply.id, None)
        return self.run(exchange, reply) if exchange else []


class BaseTranslator:
    """The part of `interface.Translator` that is the same for all the bundled translators."""

    arguments: Sequence[str] = ()
    phase: str | None = None
    resuming = False
    deadline = math.inf
    _exchanges: Exchanges

    def start(self) -> list[Output]:
        return self._exchanges.run(self._start_up())

    def wake(self) -> list[Output]:
        return []

    def _start_up(self) -> Exchange[None]:
        raise NotImplementedError

    def _step(self, method: str, params: JsonObject) -> Ask:
        """A request that start-up waits for, and that an error or a time-out should name."""
        self.phase = method
        return Ask(method, params)


class AwaitedAnswers:
    """Keeps a turn's `Finished` behind the agent's answers to its steering requests."""

    def __init__(self) -> None:
        self.refs: list[str] = []
        self.held: Finished | None = None

    def answer(self, report: Steered) -> list[Output]:
        if report.ref not in self.refs:
            return []
        self.refs.remove(report.ref)
        return [report, *(self.finish(self.held) if self.held else [])]

    def finish(self, report: Finished) -> list[Output]:
        self.held = report if self.refs else None
        return [] if self.refs else [report]
