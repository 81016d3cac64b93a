"""Keeps a conversation inside what the model will take, and asks the model about it."""

from collections.abc import Sequence

from ...protocol.text import dumps
from . import compaction
from .apis.reply import Question, Reply, ToolSpec
from .client import Client
from .content import Finisher
from .endpoint import Endpoint
from .faults import Fault
from .history import Image, Item, Text, Thinking, User
from .log import Log, Restart
from .repair import repair
from .settings import Settings

_FULL = 0.8
_SHRINKS = 6
_SMALLEST_BUDGET = 200
#: A summary request is kept small in bytes too, whatever the window.
_LONGEST_TRANSCRIPT = 100_000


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

    def _history(self) -> list[Item]:
        return repair(self._log.history, self._log.started, self._finish)

    async def ask(self, system: str, tools: Sequence[ToolSpec], reply: Reply) -> None:
        """Like `Endpoint.ask`, but a history that is refused is changed until it is not."""
        overhead = (
            len(system) + sum(len(t.description + dumps(t.schema)) for t in tools)
        ) // compaction.BYTES_A_TOKEN
        history = self._history()
        size, room = compaction.tokens(history) + self._shortfall, self._room * _FULL - overhead
        if size > max(room, _SMALLEST_BUDGET * 2) or compaction.too_heavy(history):
            history = await self._compact(history, int(room * 0.6), reply.model)

        for shrinks_left in reversed(range(_SHRINKS + 1)):
            try:
                await self._ask_leaner_if_need_be(Question(reply.model, system, history, tools), reply)
                break
            except Fault as fault:
                size = compaction.tokens(history)
                if fault.kind != "too_big" or reply.progress or not shrinks_left or size <= _SMALLEST_BUDGET:
                    raise
                # The server knows its window better than the config does.
                history = await self._compact(history, size // 2, reply.model)

        if used := sum(reply.tokens.values()):
            estimate = overhead + compaction.tokens([*history, reply.message()])
            self._shortfall = max(0, used - estimate)
            self._client.usage(used, self._window)

    async def _ask_leaner_if_need_be(self, question: Question, reply: Reply) -> None:
        """Reasoning and images are what servers most often stop accepting. Try without each, once."""
        try:
            await self._endpoint.ask(question, reply)
            return
        except Fault as fault:
            if fault.kind != "rejected":
                raise
            rejection = fault
        history = list(question.history)
        suspects: list[tuple[type[Thinking | Image], str]] = [(Thinking, "reasoning"), (Image, "images")]
        dropped = []
        for cls, name in suspects:
            if (leaner := compaction.without(history, cls)) == history:
                continue
            history = leaner
            dropped.append(name)
            try:
                await self._endpoint.ask(
                    Question(question.model, question.system, history, question.tools), reply
                )
            except Fault as fault:
                if fault.kind != "rejected":
                    raise
            else:
                # Only now is it proved that they were to blame, rather than, say, the model's name.
                self._log.append(Restart(tuple(history)))
                what = f"Dropped the {' and '.join(dropped)} in the history"
                self._client.notice(what, str(rejection))
                return
        raise rejection

    async def _compact(self, history: list[Item], budget: int, model: str) -> list[Item]:
        budget = max(budget, _SMALLEST_BUDGET)
        cut = compaction.split(history, budget // 3)
        if compaction.too_heavy(history[cut:]):
            cut = compaction.split(history, 0)
        summary = await self._summarise(history[:cut], budget, model) if cut else ""
        if not cut:
            how = "The latest message was too large, so part of it is left out."
        elif summary:
            how = "The earlier conversation was replaced by a summary."
        else:
            how = "The model gave no summary, so the earlier conversation was abridged."
            summary = compaction.transcript(history[:cut], budget // 3)
        self._log.append(Restart(tuple(compaction.compacted(history, cut, summary, budget))))
        self._shortfall = 0
        self._client.notice("Compacted the history", how, "info")
        return self._history()

    async def _summarise(self, history: list[Item], budget: int, model: str) -> str:
        text = compaction.transcript(history, min(budget, _LONGEST_TRANSCRIPT))
        request = User((Text(f"<transcript>\n{text}\n</transcript>\n\n{compaction.SUMMARY_REQUEST}"),))
        reply = Reply(model, show=lambda kind, words: None)
        try:
            await self._endpoint.ask(
                Question(model, "You write exact, brief summaries.", [request], []), reply
            )
        except Fault:
            return ""
        return reply.text.strip()
