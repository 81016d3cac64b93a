"""Keeps a conversation inside what the model will take, and asks the model about it.

When the server refuses a request, smaller histories are tried in memory. The stored history is replaced
only when the server accepts one, since the cause may be something else, such as a wrong model name.
"""

from collections.abc import Callable, Sequence

import trio
from attrs import evolve

from ...protocol.text import dumps
from . import compaction
from .apis.reply import Question, Reply, ToolSpec
from .client import Client
from .content import Finisher
from .endpoint import Endpoint
from .errors import Fault
from .history import Item, Text, User
from .log import Log, Restart
from .repair import repair
from .settings import Settings

_FULL = 0.8
_SHRINKS = 6
_SMALLEST_BUDGET = 200
#: A summary request is kept small in bytes too, whatever the window.
_LONGEST_TRANSCRIPT = 100_000
_SUMMARY_ATTEMPTS, _LONGEST_SUMMARY_WAIT = 3, 60
_THINNINGS: dict[str, Callable[[Sequence[Item]], list[Item]]] = {
    "reasoning": compaction.without_reasoning,
    "images": compaction.without_images,
    "latest input": compaction.without_unaccepted,
}


class Context:
    def __init__(
        self, settings: Settings, endpoint: Endpoint, log: Log, client: Client, finish: Finisher
    ) -> None:
        self._endpoint = endpoint
        self._log = log
        self._client = client
        self._finish = finish
        self._window = settings.context_window
        self._room = max(settings.context_window // 2, settings.context_window - settings.max_tokens)
        #: How far the server's last count was above our estimate of the same request.
        self._shortfall = 0

    async def ask(self, system: str, tools: Sequence[ToolSpec], reply: Reply) -> None:
        """Like `Endpoint.ask`, but if the server refuses the history, retry with less of it."""
        fixed = len(system) + sum(len(tool.description + dumps(tool.schema)) for tool in tools)
        overhead = fixed // compaction.BYTES_A_TOKEN
        room = int(max(self._room * _FULL - overhead, self._room / 4))
        history = repair(self._log.history, self._log.started, self._finish)
        if compaction.tokens(history) + self._shortfall > room or compaction.too_heavy(history):
            history, how = await self._compact(history, room * 3 // 5, room, reply.model)
            self._adopt(history, "Compacted the history", how)

        question = Question(reply.model, system, history, tools, cache_key=self._log.name)
        if fault := await self._refusal(question, reply):
            remedy = self._shrink if fault.kind == "too_big" else self._thin
            history = await remedy(question, reply, fault)
        if reply.tokens:
            self._shortfall = max(0, reply.input_tokens - overhead - compaction.tokens(history))

    async def _ask(self, question: Question, reply: Reply) -> None:
        """Every request is paid for, though it asks for a summary, breaks off or is cancelled."""
        try:
            await self._endpoint.ask(question, reply)
        finally:
            if reply.tokens:
                self._client.usage(reply.input_tokens, reply.output_tokens, self._window)

    def _adopt(self, history: list[Item], title: str, description: str) -> None:
        self._log.append(Restart(tuple(history)))
        self._shortfall = 0
        self._client.notice(title, description)

    async def _refusal(self, question: Question, reply: Reply) -> Fault | None:
        """Ask, and return the fault if a different history might avoid it."""
        try:
            await self._ask(question, reply)
        except Fault as fault:
            if reply.progress or fault.kind not in ("too_big", "rejected"):
                raise
            return fault
        return None

    async def _accepts(self, question: Question, reply: Reply, title: str, description: str) -> bool:
        try:
            return not await self._refusal(question, reply)
        finally:
            if reply.progress or reply.closed:
                self._adopt(list(question.history), title, description)

    async def _shrink(self, question: Question, reply: Reply, fault: Fault) -> list[Item]:
        """Halve the history until the server accepts it. The configured window may be too large."""
        history = list(question.history)
        for _ in range(_SHRINKS):
            if (size := compaction.tokens(history)) <= _SMALLEST_BUDGET:
                break
            history, how = await self._compact(history, size // 2, size // 2, question.model)
            if await self._accepts(evolve(question, history=history), reply, "Compacted the history", how):
                return history
        raise fault

    async def _thin(self, question: Question, reply: Reply, fault: Fault) -> list[Item]:
        """Leave out, in turn, what servers most often stop accepting."""
        history, dropped = list(question.history), []
        for name, thin in _THINNINGS.items():
            if (leaner := thin(history)) != history:
                history = leaner
                dropped.append(name)
                title = f"Dropped the {' and '.join(dropped)} in the history"
                if await self._accepts(evolve(question, history=history), reply, title, str(fault)):
                    return history
        raise fault

    async def _compact(
        self, history: list[Item], budget: int, most: int, model: str
    ) -> tuple[list[Item], str]:
        """Compact to about `budget` tokens, or up to `most` if that keeps the latest messages whole.

        Also returns a description of what was done.
        """
        budget, most = max(budget, _SMALLEST_BUDGET), max(most, _SMALLEST_BUDGET)
        cut = compaction.split(history, budget // 3)
        if compaction.too_heavy(history[cut:]):
            cut = compaction.split(history, 0)
        summary, how = "", []
        if cut and (summary := await self._summarise(history[:cut], budget, model)):
            how.append("The earlier conversation was replaced by a summary.")
        elif cut:
            how.append("The model gave no summary, so the earlier conversation was abridged.")
            summary = compaction.transcript(history[:cut], budget // 3)
        whole = compaction.compacted(history, cut, summary, budget)
        if (squeezed := compaction.squeeze(whole, most)) != whole or not cut:
            how.append("The latest messages were too large, so part of them is left out.")
        return repair(squeezed, self._log.started, self._finish), " ".join(how)

    async def _summarise(self, history: list[Item], budget: int, model: str) -> str:
        text = compaction.transcript(history, min(budget, _LONGEST_TRANSCRIPT))
        request = User((Text(f"<transcript>\n{text}\n</transcript>\n\n{compaction.SUMMARY_REQUEST}"),))
        question = Question(model, "You write exact, brief summaries.", [request], [])
        for attempts_left in reversed(range(_SUMMARY_ATTEMPTS)):
            reply = Reply(model, show=lambda kind, words: None)
            try:
                await self._ask(question, reply)
            except Fault as fault:
                wait = 0.5 if fault.retry_after is None else fault.retry_after
                if fault.kind != "passing" or not attempts_left or wait > _LONGEST_SUMMARY_WAIT:
                    break
                await trio.sleep(wait)
            else:
                return reply.text.strip()
        return ""
