"""One turn of the tool loop: ask the model, run what it calls, and ask again.

A reply is stored by one function, whether it finished, broke off or was cancelled. If it did not
finish, none of its calls runs: a call that looks whole may be the first of three that belong together.
"""

import random
from collections.abc import Awaitable, Callable, Sequence

import trio
from attrs import define

from .apis.reply import Reply, ToolSpec
from .client import Client
from .compaction import without_unaccepted
from .content import from_block
from .context import Context
from .dispatch import Dispatcher
from .errors import Fault
from .history import Call, User
from .log import Log, Restart
from .repair import admit
from .settings import Settings

_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 900
#: A model that is cut off this often in a row will not do better the next time.
_CUT_OFFS = 3


@define(eq=False, repr=False)
class Turn:
    _settings: Settings
    _log: Log
    _context: Context
    _dispatcher: Dispatcher
    _client: Client

    async def run(self, model: str, system: str, offer: Callable[[], Awaitable[Sequence[ToolSpec]]]) -> str:
        """Returns ACP's stop reason, or raises `Fault`. The prompt is in the log already.

        `offer` gives the tools for each request, since an MCP server's can change during the turn.
        """
        steps = failures = cut_offs = 0
        while steps < self._settings.max_steps:
            reply = Reply(model, self._client.say)
            try:
                await self._context.ask(system, await offer(), reply)
            except Fault as fault:
                calls = self._store(reply)
                self._dispatcher.abandon(calls, "The reply broke off, so issue it again.")
                # After abandoned calls the model can go on. After text alone, a retry would repeat the text.
                if fault.kind != "passing" or (reply.text.strip() and not calls):
                    raise
                failures += 1
                await self._wait_to_retry(fault, failures)
                continue
            except BaseException:
                self._dispatcher.abandon(self._store(reply), "The turn was stopped.")
                raise

            if reply.stop == "refusal":
                return self._leave_out_refused(reply)
            steps, failures = steps + 1, 0
            calls = self._store(reply)
            if calls and reply.stop == "finished":
                cut_offs = 0
                blocks = zip(calls, reply.of_kind("call"), strict=True)
                unparsed = {call.id for call, block in blocks if block.arguments() is None}
                await self._dispatcher.run(calls, unparsed)
                for prompt in await self._client.steering():
                    self._log.append(User(tuple(map(from_block, prompt))))
                continue
            advice = "at the output limit, so issue it again in smaller pieces"
            why = advice if reply.stop == "max_tokens" else "before its end, so issue it again"
            self._dispatcher.abandon(calls, f"The reply was cut off {why}.")
            cut_offs += 1
            if not calls or cut_offs == _CUT_OFFS:
                if calls and reply.stop == "other":
                    raise Fault("final", f"The model's reply was cut off {_CUT_OFFS} times in a row.")
                if not calls and not reply.text.strip():
                    self._client.notice("The model gave an empty reply", "Nothing was added to the history.")
                elif reply.stop == "other":
                    self._client.notice(
                        "The reply may be incomplete", "The model stopped for an unknown reason."
                    )
                return "max_tokens" if reply.stop == "max_tokens" else "end_turn"
        self._client.notice(f"Stopped after {steps} steps", "Prompt again to go on, or raise `max_steps`.")
        return "max_turn_requests"

    def _leave_out_refused(self, reply: Reply) -> str:
        """If what the model refused stayed in the history, it would refuse every later prompt too."""
        self._log.append(Restart(tuple(without_unaccepted(self._log.history, keep_prompt=False))))
        left_out = "The input since its last reply is left out of the history."
        self._client.notice("The model refused", " ".join(filter(None, (reply.explanation, left_out))))
        return "refusal"

    def _store(self, reply: Reply) -> list[Call]:
        if (message := admit(reply.message(self._settings.api), self._log.taken)) is None:
            return []
        self._log.append(message)
        return message.calls

    async def _wait_to_retry(self, fault: Fault, failures: int) -> None:
        retries = self._settings.max_retries
        if failures > retries:
            raise fault
        delay = fault.retry_after
        if delay is None:
            delay = min(_LONGEST_BACKOFF, 2 ** min(failures - 2, 10)) * random.uniform(0.75, 1)
        elif delay > _LONGEST_RETRY_AFTER:
            message = f"{str(fault).rstrip('.')}, and asks for a wait of {delay / 60:.0f} minutes."
            raise Fault("final", message, delay, fault.limit)
        self._client.notice(f"Retrying in {delay:.1f} s ({failures} of {retries})", str(fault))
        await trio.sleep(delay)
