"""The client side of `codex app-server`, without I/O."""

import re
from collections.abc import Sequence
from typing import assert_never

from ...protocol import jsonrpc
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure
from ...protocol.text import JsonObject, clip
from .. import interface
from ..interface import Output
from ..shapes import by_name
from ..translation.common import CLIENT, field, needs_sign_in, says_gone, unreadable
from ..translation.exchanges import Ask, BaseTranslator, Exchange, Exchanges, GiveUp, Reply, result_of
from ..translation.limits import CodexLimits
from .items import Items, history
from .notifications import Notifications, Tokens
from .options import Options
from .prompts import Prompts
from .requests import AsyncQuestions, Requests
from .turns import Turns

_INITIALIZE = {
    "clientInfo": CLIENT,
    # The experimental API is needed to stop commands, change settings and ask questions.
    "capabilities": {"experimentalApi": True},
}
_ACCEPTS = ("text", "resource_link", "image", "resource")
_DELTAS = {
    "item/agentMessage/delta": "agent",
    "item/plan/delta": "agent",
    "item/reasoning/summaryTextDelta": "thought",
    "item/reasoning/textDelta": "thought",
}


def _server(server: JsonObject) -> JsonObject:
    if "type" in server:
        return {"url": server["url"], "http_headers": by_name(server["headers"])}
    return {"command": server["command"], "args": server["args"], "env": by_name(server["env"])}


class CodexTranslator(BaseTranslator):
    arguments: Sequence[str] = ("app-server",)

    def __init__(
        self, opening: interface.Opening, sign_in: str = "", git_folders: Sequence[str] = ()
    ) -> None:
        self._opening = opening
        self._sign_in = sign_in
        self._exchanges = Exchanges()
        self._thread = ""
        self._items = Items(opening.cwd)
        self._options = Options(git_folders)
        self._prompts = Prompts()
        self._notifications = Notifications()
        self._tokens = Tokens(opening.usage)
        self._requests = Requests(self._items)
        self._async_questions = AsyncQuestions()
        self._turns = Turns(self._exchanges, sign_in, self._notifications.limits)

    # The interface

    def obey(self, order: interface.Order) -> Sequence[Output]:
        match order:
            case interface.Prompt(turn_id, blocks):
                return self._exchanges.run(self._turns.begin(turn_id, *self._prompts.request(blocks)))
            case interface.Steer(ref, turn_id, blocks):
                return self._turns.offer(ref, turn_id, self._prompts.steering(blocks))
            case interface.Cancel():
                return self._turns.stop()
            case interface.Respond(ref) if ref in self._async_questions:
                text = self._async_questions.reply(order)
                return self._exchanges.run(self._turns.answer_question(text)) if text else []
            case interface.Answer(ref, _, str(why)) if self._requests.is_open(ref):
                # A refusal has no room for a reason, so the turn is told it first, while it still waits.
                told = self._turns.steer(f"About the call that is being refused: {why}")
                return [*told, *self._requests.reply(order)]
            case interface.Answer() | interface.Respond():
                return self._requests.reply(order)
            case interface.SetOption():
                return self._exchanges.run(self._set_option(order))
            case _:
                assert_never(order)

    def hear(self, line: str, now: float) -> list[Output]:
        try:
            message = jsonrpc.decode(line)
        except jsonrpc.Malformed as exc:
            return unreadable(line, exc.__cause__)
        if isinstance(message, jsonrpc.Notification):
            params = message.params if isinstance(message.params, dict) else {}
            thread = field(params, "threadId", str) or self._thread
            # Fast path: nearly every line is a text delta.
            if role := _DELTAS.get(message.method):
                return self._items.text(role, params) if thread == self._thread else []
            return self._notified(message.method, params, thread)
        if isinstance(message, jsonrpc.Request):
            return self._requests.hear(message)
        return self._exchanges.answered(message)

    # Start-up

    def _start_up(self) -> Exchange[None]:
        self._require((yield self._step("initialize", _INITIALIZE)))
        for server in self._opening.mcp_servers:
            if server.get("type") == "sse":
                message = f"Codex cannot use `{server['name']}`, an MCP server over sse. Use http or stdio."
                raise GiveUp(Problem(Reason.INVALID_PARAMS, message))
        yield interface.Write('{"method":"initialized"}')
        login = result_of((yield self._step("account/read", {})))
        if login.get("requiresOpenaiAuth") and not login.get("account"):
            raise GiveUp(needs_sign_in("Codex has no account", self._sign_in))
        yield from self._exchanges.run(self._open())  # It does not wait for the plan's limits.
        if field(login.get("account"), "type", str) != "apiKey":  # An API key has no plan.
            limits = result_of((yield Ask("account/rateLimits/read", {})))
            yield from CodexLimits().note(limits.get("rateLimits"))

    def _require(self, reply: Reply) -> JsonObject:
        if isinstance(reply, Failure):
            raise GiveUp(f"Codex refused `{self.phase}`: {clip(reply.message, 2000)}")
        return result_of(reply)

    def _open(self) -> Exchange[None]:
        opening, refusal = self._opening, None
        reply = yield from self._reopen()
        if isinstance(reply, Failure):
            refusal = f"the agent refused `{self.phase}`: {clip(reply.message, 2000)}"
            if opening.with_history:
                raise GiveUp.importing(refusal)
        if reply is None or refusal:
            self._tokens = Tokens(None)
            reply = yield self._step("thread/start", self._setup())
        imports = self.phase == "thread/resume" and opening.with_history
        resumed, settings = self.phase != "thread/start", self._require(reply)
        if not (thread := field(settings.get("thread"), "id", str)):
            raise GiveUp(f"Codex refused `{self.phase}`: its reply names no thread.")
        self._thread = self._turns.thread = thread
        self._options.observe(settings)
        yield from self._let_git_write()
        if imports:
            yield from self._import_history()
        self._options.offer(result_of((yield self._step("model/list", {}))).get("data"))
        self.phase = "skills/list"
        yield from self._list_skills()
        self.phase = None
        yield self._options.report()
        yield interface.Opened(thread, resumed, _ACCEPTS, refusal, mcp_transports=("http",), steerable=True)

    def _reopen(self) -> Exchange[Reply | None]:
        """Fork or resume the thread, if there is one. After a `Failure`, a new thread may take its place."""
        params = {"excludeTurns": True, **self._setup()}
        if self._opening.fork_at:
            thread, _, turn = self._opening.fork_at.partition(" ")
            return (yield self._step("thread/fork", {"threadId": thread, "lastTurnId": turn, **params}))
        if self._opening.resume is None:
            return None
        self.resuming = True
        reply = yield self._step("thread/resume", {"threadId": self._opening.resume, **params})
        self.resuming = False
        if isinstance(reply, Failure):
            if "active writer" in (why := clip(reply.message, 2000)):
                raise GiveUp.to_another_process(why)
            if not says_gone(why):
                raise GiveUp.resuming(why)
        return reply

    def _setup(self) -> JsonObject:
        # Not --config: the servers' settings hold keys, and any user can read a command line.
        servers = {
            "mcp_servers." + re.sub(r"[^\w-]", "_", server["name"], flags=re.ASCII): _server(server)
            for server in self._opening.mcp_servers
        }
        return {"cwd": self._opening.cwd, "config": servers}

    def _import_history(self) -> Exchange[None]:
        params, cursor = {"threadId": self._thread, "sortDirection": "asc", "itemsView": "full"}, None
        while True:
            page = self._require((yield self._step("thread/turns/list", {**params, "cursor": cursor})))
            yield from history(page.get("data"))
            if not (cursor := field(page, "nextCursor", str)):
                return

    def _list_skills(self) -> Exchange[None]:
        reply = yield Ask("skills/list", {"cwds": [self._opening.cwd]})
        yield self._prompts.commands(result_of(reply).get("data"))

    # The conversation

    def _set_option(self, order: interface.SetOption) -> Exchange[None]:
        params = {"threadId": self._thread, **self._options.request(order)}
        if isinstance(reply := (yield Ask("thread/settings/update", params)), Failure):
            yield interface.OptionSet(order, clip(reply.message, 2000))
        else:
            self._options.accept(order)
            yield from self._let_git_write()
            yield from (self._options.report(), interface.OptionSet(order))

    def _let_git_write(self) -> list[interface.Write]:
        policy = self._options.policy_for_git()
        params = {"threadId": self._thread, "sandboxPolicy": policy}
        return [self._exchanges.send("thread/settings/update", params)] if policy else []

    def _notified(self, method: str, params: JsonObject, thread: str) -> list[Output]:
        own = thread == self._thread or not self._thread
        match method, params:
            case "item/started", {"item": {"type": "userMessage", "clientId": str(ref)}} if own:
                return self._turns.read(ref)
            case "item/started" | "item/completed", {"item": dict(item)}:
                ends = method == "item/completed"
                questions = self._async_questions.ask(item) if ends and own else []
                return [*self._items.change(thread, item, ends=ends, own=own), *questions]
            case "item/commandExecution/outputDelta", {"itemId": str(id), "delta": str(delta)}:
                return self._items.output(id, delta)
            case "thread/tokenUsage/updated", {"tokenUsage": dict(usage)}:
                return [self._tokens.count(thread, usage, own=own)]
            case "turn/started", {"turn": {"id": str(id)}}:
                self._tokens.turn_started(thread)
                return self._turns.started(thread, id)
            case "turn/completed", {"turn": dict(turn)}:
                stopped = turn.get("status") == "interrupted" or self._turns.is_stopping(str(turn.get("id")))
                closed = [] if stopped else self._items.close_background_commands(thread)
                left_commands = self._items.end_turn(thread)
                return closed + self._turns.completed(thread, turn, left_commands=left_commands)
            case "serverRequest/resolved", {"requestId": int() | str() as id}:
                return self._requests.resolved(id)
            case _ if not own:
                return []
            case "item/reasoning/summaryPartAdded", {"summaryIndex": int(index)} if index:
                return self._items.text("thought", {**params, "delta": "\n\n"})
            case "thread/settings/updated", {"threadSettings": settings}:
                self._options.observe(settings)
                return [self._options.report()]
            case "skills/changed", _:
                return [] if self.phase else self._exchanges.run(self._list_skills())
        return self._notifications.hear(method, params)
