"""Runs a reply's tool calls and records their results. An approved call runs at most once.

The approval is a local variable of `_approve_and_run`. It is stored only in a `Dispatch` record, which
is synced before the tool starts, and is read only to refuse a second run. Calls come only from a
reply that has just arrived, never from history.
"""

import hashlib
import json
import secrets
from collections import deque
from collections.abc import Mapping

import trio
from attrs import evolve

from .client import Client
from .content import Finisher
from .history import Call, Result, Text, made_up
from .log import Dispatch, Log
from .tools.arguments import coerce
from .tools.placeholder import PlaceholderGuard
from .tools.tool import Action, Tool, ToolError, Unfinished, check_arguments


def _digest(call: Call) -> str:
    return hashlib.sha256(json.dumps([call.name, call.arguments], sort_keys=True).encode()).hexdigest()


class Dispatcher:
    def __init__(self, tools: Mapping[str, Tool], log: Log, client: Client, finish: Finisher) -> None:
        self._tools = tools
        self._log = log
        self._client = client
        self._finish = finish
        self._guard = PlaceholderGuard(finish.redact, log)

    def _close(self, result: Result, action: Action | None = None) -> None:
        """Redact, store and report a result. Every result, real or synthetic, goes through here."""
        result = self._finish(result)
        self._log.append(result)
        self._client.result(result, action)

    def abandon(self, calls: list[Call], why: str) -> None:
        for call in calls:
            self._client.announce(call)
            self._close(made_up(call.id, "never_ran", why))

    async def run(self, calls: list[Call], unparsed: set[str]) -> None:
        """Run the calls one at a time, in order. Every call gets a result, even on a cancel or an error."""
        waiting = deque(calls)
        try:
            while waiting:
                call = waiting.popleft()
                if call.id in unparsed:
                    self.abandon([call], "Its arguments were not a valid JSON object.")
                else:
                    await self._run_call(call)
        except BaseException:
            self.abandon(list(waiting), "The turn was stopped.")
            raise

    async def _run_call(self, call: Call) -> None:
        try:
            if (tool := self._tools.get(call.name)) is None:
                raise ToolError(f"There is no tool `{call.name}`. The tools are: {', '.join(self._tools)}.")
            # Convert first, so that rules and the user judge the arguments that will be used.
            call = evolve(call, arguments=coerce(call.arguments, tool.spec.schema))
            digest = _digest(call)
            action = tool.prepare(check_arguments(tool, call.arguments))
            if action.kind in ("execute", "other"):
                self._guard.check_arguments(call.arguments)
        except Exception as exc:
            self.abandon([call], str(exc) if isinstance(exc, ToolError) else f"Preparing it failed: {exc!r}.")
            return
        self._client.announce(call, action)
        try:
            result = await self._approve_and_run(call, digest, action)
        except BaseException:
            started = call.id in self._log.started
            self._close(made_up(call.id, "may_have_run" if started else "never_ran", "The turn was stopped."))
            raise
        self._close(result, action)

    async def _approve_and_run(self, call: Call, digest: str, action: Action) -> Result:
        if not (permission := await self._client.permission(call, action)).granted:
            why = permission.why_not or "The user declined it, so do not try another way to do the same."
            return made_up(call.id, "never_ran", why)
        approval = secrets.token_hex(8) if action.needs_approval else None
        await trio.lowlevel.checkpoint_if_cancelled()
        if call.id in self._log.started:
            return made_up(call.id, "may_have_run", "It was dispatched before.")
        if _digest(call) != digest:
            return made_up(call.id, "never_ran", "Its arguments changed after it was approved.")

        self._log.append(Dispatch(call.id, digest, 1, approval))
        self._client.running(call)
        try:
            # Only a search reads files that its call does not name.
            hidden = [permission.hidden_paths] if action.kind == "search" else []
            return Result(call.id, tuple(await action.run(*hidden)))
        except ToolError as exc:
            return Result(call.id, (Text(str(exc)),), is_error=True)
        except Unfinished as exc:
            return made_up(call.id, exc.execution, str(exc))
