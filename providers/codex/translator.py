"""The client side of `codex app-server`, without I/O.

Start-up is a chain of requests, each made by the handler of the reply before it:

    initialize -> account/read -> thread/resume -> (thread/turns/list) -+-> model/list -> Opened
                       |                | gone                          |
                       +----------------+-> thread/start ---------------+

A fork has `thread/fork` in place of `thread/resume`.
"""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import assert_never

from ...protocol import jsonrpc
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure, Success
from ...protocol.text import JsonObject, clip
from ..interface import (
    Answer,
    Cancel,
    Lost,
    Opened,
    Opening,
    OptionSet,
    Order,
    Output,
    Prompt,
    Respond,
    SetOption,
    Steer,
    Write,
)
from ..shapes import by_name
from ..translation.common import (
    CLIENT,
    Calls,
    Handler,
    could_not_import,
    could_not_resume,
    field,
    in_another_process,
    needs_sign_in,
    says_gone,
    unreadable,
)
from ..translation.limits import CodexLimits
from .async_questions import AsyncQuestions, answer_sent
from .items import Items, history
from .notifications import Notifications
from .options import Options
from .prompts import Prompts
from .requests import Requests
from .tokens import Tokens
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


def _result(reply: Success | Failure) -> JsonObject:
    return reply.result if isinstance(reply, Success) and isinstance(reply.result, dict) else {}


class CodexTranslator:
    def __init__(self, opening: Opening, sign_in: str = "", git_folders: Sequence[str] = ()) -> None:
        self.arguments: Sequence[str] = ("app-server",)
        self.phase: str | None = None
        self.resuming = False
        self.deadline = math.inf
        self._opening = opening
        self._sign_in = sign_in
        self._calls = Calls()
        self._thread = ""
        self._refusal: str | None = None
        self._items = Items(opening.cwd)
        self._options = Options(git_folders)
        self._prompts = Prompts()
        self._notifications = Notifications()
        self._tokens = Tokens(opening.usage)
        self._requests = Requests(self._items)
        self._async_questions = AsyncQuestions()
        self._turns = Turns(self._calls, sign_in, self._notifications.limits)

    # The interface

    def start(self) -> list[Write]:
        return [self._begin("initialize", _INITIALIZE, self._initialized)]

    def obey(self, order: Order) -> Sequence[Output]:
        match order:
            case Prompt(turn_id, blocks):
                return self._turns.begin(turn_id, *self._prompts.request(blocks))
            case Steer(ref, turn_id, blocks):
                return self._turns.offer(ref, turn_id, self._prompts.steering(blocks))
            case Cancel():
                return self._turns.stop()
            case Respond(ref) if ref in self._async_questions:
                text = self._async_questions.reply(order)
                return self._turns.tell(text, answer_sent) if text else []
            case Answer(ref, _, str(why)) if self._requests.is_open(ref):
                # A refusal has no room for a reason, so the turn is told it first, while it still waits.
                told = self._turns.steer(f"About the call that is being refused: {why}")
                return told + self._requests.reply(order)
            case Answer() | Respond():
                return self._requests.reply(order)
            case SetOption():
                params = {"threadId": self._thread, **self._options.request(order)}
                return [self._calls.call("thread/settings/update", params, partial(self._option_set, order))]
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
        return self._calls.answered(message)

    def wake(self) -> list[Output]:
        return []

    # Start-up

    def _begin(self, method: str, params: JsonObject, handler: Handler) -> Write:
        self.phase, self.resuming = method, method == "thread/resume"
        return self._calls.call(method, params, handler)

    def _start_failed(self, reply: Success | Failure) -> list[Output]:
        why = clip(reply.message, 2000) if isinstance(reply, Failure) else "its reply names no thread."
        return [Lost(Problem(Reason.START_FAILED, f"Codex refused `{self.phase}`: {why}"))]

    def _initialized(self, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            return self._start_failed(reply)
        for server in self._opening.mcp_servers:
            if server.get("type") == "sse":
                message = f"Codex cannot use `{server['name']}`, an MCP server over sse. Use http or stdio."
                return [Lost(Problem(Reason.INVALID_PARAMS, message))]
        return [Write('{"method":"initialized"}'), self._begin("account/read", {}, self._account_read)]

    def _account_read(self, reply: Success | Failure) -> list[Output]:
        if _result(reply).get("requiresOpenaiAuth") and not _result(reply).get("account"):
            return [Lost(needs_sign_in("Codex has no account", self._sign_in))]
        if field(_result(reply).get("account"), "type", str) == "apiKey":  # An API key has no plan.
            return self._open_thread()
        return [*self._open_thread(), self._calls.call("account/rateLimits/read", {}, self._limits_read)]

    def _limits_read(self, reply: Success | Failure) -> list[Output]:
        return CodexLimits().note(_result(reply).get("rateLimits"))

    def _open_thread(self) -> list[Output]:
        if self._opening.fork_at:
            thread, _, turn = self._opening.fork_at.partition(" ")
            params = {"threadId": thread, "lastTurnId": turn, "excludeTurns": True, **self._setup()}
            return [self._begin("thread/fork", params, self._forked)]
        if self._opening.resume is None:
            return self._start_afresh()
        params = {"threadId": self._opening.resume, "excludeTurns": True, **self._setup()}
        return [self._begin("thread/resume", params, self._resumed)]

    def _setup(self) -> JsonObject:
        # Not --config: the servers' settings hold keys, and any user can read a command line.
        servers = {
            "mcp_servers." + re.sub(r"[^\w-]", "_", server["name"], flags=re.ASCII): _server(server)
            for server in self._opening.mcp_servers
        }
        return {"cwd": self._opening.cwd, "config": servers}

    def _start_afresh(self) -> list[Output]:
        if self._refusal and self._opening.with_history:
            return [could_not_import(self._refusal)]
        self._tokens = Tokens(None)
        return [self._begin("thread/start", self._setup(), self._thread_opened)]

    def _forked(self, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Success):
            return self._thread_opened(reply)
        self._refusal = f"the agent refused `thread/fork`: {clip(reply.message, 2000)}"
        return self._start_afresh()

    def _resumed(self, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Success):
            return self._thread_opened(reply)
        why = clip(reply.message, 2000)
        if "active writer" in why:
            return [Lost(in_another_process(why))]
        if not says_gone(why):
            return [could_not_resume(why)]
        self._refusal = f"the agent refused `thread/resume`: {why}"
        return self._start_afresh()

    def _thread_opened(self, reply: Success | Failure) -> list[Output]:
        if not (thread := field(_result(reply).get("thread"), "id", str)):
            return self._start_failed(reply)
        self._thread = self._turns.thread = thread
        self._options.observe(_result(reply))
        importing = self.resuming and self._opening.with_history
        return [*self._let_git_write(), self._list_turns(None) if importing else self._list_models()]

    def _list_turns(self, cursor: str | None) -> Write:
        params = {"threadId": self._thread, "cursor": cursor, "sortDirection": "asc", "itemsView": "full"}
        return self._begin("thread/turns/list", params, self._turns_listed)

    def _turns_listed(self, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            return self._start_failed(reply)
        cursor = field(reply.result, "nextCursor", str)
        next_request = self._list_turns(cursor) if cursor else self._list_models()
        return [*history(_result(reply).get("data")), next_request]

    def _list_models(self) -> Write:
        return self._begin("model/list", {}, self._models_listed)

    def _models_listed(self, reply: Success | Failure) -> list[Output]:
        self._options.offer(_result(reply).get("data"))
        self.phase = "skills/list"
        return [self._list_skills()]

    def _list_skills(self) -> Write:
        return self._calls.call("skills/list", {"cwds": [self._opening.cwd]}, self._skills_listed)

    def _skills_listed(self, reply: Success | Failure) -> list[Output]:
        commands = self._prompts.commands(_result(reply).get("data"))
        if self.phase != "skills/list":
            return [commands]
        self.phase, resumed = None, bool(self._opening.resume or self._opening.fork_at) and not self._refusal
        opened = Opened(
            self._thread, resumed, _ACCEPTS, self._refusal, mcp_transports=("http",), steerable=True
        )
        return [commands, self._options.report(), opened]

    # The conversation

    def _option_set(self, order: SetOption, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            return [OptionSet(order, clip(reply.message, 2000))]
        self._options.accept(order)
        return [*self._let_git_write(), self._options.report(), OptionSet(order)]

    def _let_git_write(self) -> list[Write]:
        policy = self._options.policy_for_git()
        params = {"threadId": self._thread, "sandboxPolicy": policy}
        return [self._calls.call("thread/settings/update", params)] if policy else []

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
                return self._turns.completed(thread, turn, left_commands=self._items.end_turn(thread))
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
                return [] if self.phase else [self._list_skills()]
        return self._notifications.hear(method, params)
