"""The client side of ACP version 1, without I/O."""

import math
from collections.abc import Sequence
from typing import Any, assert_never

from attrs import evolve

from ...protocol import acp, events, jsonrpc
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure, Success
from ...protocol.text import JsonObject
from .. import interface
from ..interface import Output
from ..translation.common import CLIENT, field, says_gone, unreadable, write
from ..translation.exchanges import (
    Ask,
    AwaitedAnswers,
    BaseTranslator,
    Exchange,
    Exchanges,
    GiveUp,
    Reply,
    result_of,
)
from ..translation.limits import ClaudeLimits
from ..translation.meter import Meter, Spent
from . import failures, steering
from .common_lines import read_plain_text, read_update
from .dialects import Dialect, dialect_of
from .options import Options
from .replay import Replay
from .requests import Requests
from .updates import Updates, chunk

_INITIALIZE = {
    "protocolVersion": acp.VERSION,
    "clientInfo": CLIENT,
    # No files and no terminal: agents have their own tools, and version 2 drops both.
    "clientCapabilities": {
        "fs": {"readTextFile": False, "writeTextFile": False},
        "terminal": False,
        "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
        "plan": {},
        "elicitation": {"form": {}},
    },
}
_UNRECORDED = ("_", "$/", "auth/", "qwen/")
_BLOCK_CAPABILITIES = {"image": "image", "audio": "audio", "resource": "embeddedContext"}


class AcpTranslator(BaseTranslator):
    def __init__(self, opening: interface.Opening, sign_in: str = "", auth_method: str = "") -> None:
        self._opening = opening
        self._now = 0.0
        self._exchanges = Exchanges()
        self._capabilities: JsonObject = {}
        self._sign_in = failures.SignIn(sign_in)
        self._meter = Meter(opening.usage)
        self._dialect = Dialect(self._meter)
        #: Cleared after the first `authenticate`, so that the method is tried only once.
        self._auth_method = auth_method
        self._session_id: str | None = None
        self._replay: Replay | None = None
        self._prompted = self._works_unprompted = False
        #: The agent has said that it resumed, and no prompt has borne that out yet.
        self._only_claims_to_resume = False
        self._updates = Updates()
        #: claude-agent-acp passes on what Claude says of its plan.
        self._limits = ClaudeLimits()
        self._options = Options()
        self._requests = Requests(self._updates)
        self._takes_steering = False
        #: The turn that may be steered: its prompt is open, and has not been cancelled.
        self._steerable_turn: str | None = None
        self._answers = AwaitedAnswers()
        self._waiting_texts = steering.WaitingTexts()

    # The interface

    def obey(self, order: interface.Order) -> Sequence[Output]:
        match order:
            case interface.Prompt(turn_id, _, interface.Budget()) if cause := self._dialect.blind_to_budgets:
                message = f"The job's budget would not hold, since {cause}, or use --max-time."
                return [interface.Finished(turn_id, error=Problem(Reason.INVALID_PARAMS, message))]
            case interface.Prompt(turn_id, blocks):
                return self._exchanges.run(self._turn(turn_id, blocks))
            case interface.Steer():
                return self._exchanges.run(self._steer(order))
            case interface.Cancel():
                self._steerable_turn, self._waiting_texts.orders = None, []
                # An agent that is doing nothing might apply the cancel to its next prompt.
                working = self._prompted or self._works_unprompted
                self._works_unprompted = False
                cancel = jsonrpc.Notification("session/cancel", {"sessionId": self._session_id})
                return [write(cancel)] if working else []
            case interface.Answer() | interface.Respond():
                return self._requests.reply(order)
            case interface.SetOption():
                return self._exchanges.run(self._set_option(order))
            case _:
                assert_never(order)

    def hear(self, line: str, now: float) -> list[Output]:
        self._now = now
        if "_chunk" in line and not self._replay and (plain := read_plain_text(line, self._session_id)):
            if (reworded := self._dialect.reword({}, plain)) is not plain:
                return self._pass_on(reworded)
            self._works_unprompted = True
            return [plain]
        if common := read_update(line):
            return self._update(common.session_id, common.update)
        try:
            message = jsonrpc.decode(line)
        except jsonrpc.Malformed as exc:
            return unreadable(line, exc.__cause__)
        match message:
            case jsonrpc.Notification("session/update", {"update": dict(update)} as params):
                return self._update(params.get("sessionId"), update)
            case jsonrpc.Notification("session/update"):
                return [interface.Noise(line)]
            case jsonrpc.Notification("$/cancel_request", {"requestId": id}):
                return self._requests.withdraw(id)
            case jsonrpc.Notification("_claude/sdkMessage", {"message": {"rate_limit_info": info}}):
                return self._limits.note(info)
            case jsonrpc.Notification(method, params):
                report = self._dialect.notified(method, params)
                # ACP asks clients to ignore the extensions that they do not know.
                if not report and not method.startswith(_UNRECORDED):
                    report = events.Raw({"method": method, "params": params})
                return self._pass_on(report) if report else []
            case jsonrpc.Request(id, self._dialect.drain_method):
                read, result = self._waiting_texts.drain()
                return [*read, write(Success(id, result))]
            case jsonrpc.Request():
                self._works_unprompted |= not self._replay
                return self._requests.hear(message, replaying=bool(self._replay)) + self._pass_on(None)
            case Success() | Failure():
                return self._exchanges.answered(message)
            case _:
                assert_never(message)

    def wake(self) -> list[Output]:
        if not self._replay:
            self.deadline = math.inf  # The turn waits no longer for the answers to its steering requests.
            unanswered = [interface.Steered(ref, taken=True, unconfirmed=True) for ref in self._answers.refs]
            return [output for report in unanswered for output in self._answers.answer(report)]
        assert self._opening.resume
        replay, self._replay, self.deadline = self._replay, None, math.inf
        if replay.is_empty and self._dialect.loads_what_is_gone:
            self.resuming, self._session_id = False, None
            return self._exchanges.run(self._start_afresh("the agent has lost the conversation"))
        self._only_claims_to_resume = True
        return [*replay.finish(), *self._opened(self._opening.resume, resumed=True)]

    # Start-up

    def _start_up(self) -> Exchange[None]:
        if isinstance(reply := (yield self._step("initialize", _INITIALIZE)), Failure):
            raise self._refused(reply)
        hello = result_of(reply)
        if (version := field(hello, "protocolVersion", int)) not in (acp.VERSION, None):
            raise GiveUp(f"The agent speaks ACP version {version}; Turnkeeper speaks version {acp.VERSION}.")
        self._capabilities = field(hello, "agentCapabilities", dict) or {}
        self._sign_in = evolve(self._sign_in, methods=tuple(acp.objects(hello.get("authMethods"))))
        self._dialect = dialect_of(hello.get("agentInfo"), self._meter)
        self._takes_steering = acp.dig(hello, "_meta", "steering", "supported") is True
        for server in self._opening.mcp_servers:
            if "type" in server and not self._can("mcpCapabilities", server["type"]):
                message = f"The agent cannot use `{server['name']}`, an MCP server over {server['type']}."
                raise GiveUp(Problem(Reason.INVALID_PARAMS, message))
        yield from self._open()

    def _refused(self, failure: Failure) -> GiveUp:
        message = f"The agent refused `{self.phase}`: {failures.describe(failure)}"
        return GiveUp(self._sign_in.needed(failure) or message)

    def _sign_in_and_open(self, failure: Failure) -> Exchange[None]:
        """Give up, unless the agent wants a sign-in and the config names a method that is untried."""
        if not (self._auth_method and self._sign_in.needed(failure)):
            raise self._refused(failure)
        method, self._auth_method, self._replay = self._auth_method, "", None
        if isinstance(reply := (yield self._step("authenticate", {"methodId": method})), Failure):
            raise GiveUp(self._sign_in.problem(reply))
        yield from self._open()

    def _open(self) -> Exchange[None]:
        if self._opening.resume is None:
            return self._start_afresh(None)
        loads = self._capabilities.get("loadSession")
        if self._can("sessionCapabilities", "resume") and not (loads and self._opening.with_history):
            return self._resume("session/resume")
        if loads:
            return self._resume("session/load")
        return self._start_afresh("the agent cannot resume conversations")

    def _can(self, group: str, name: str) -> bool:
        # ACP says yes with `true` in some places and with `{}` in others.
        return (field(self._capabilities, group, dict) or {}).get(name) not in (None, False)

    def _setup(self) -> JsonObject:
        return {"cwd": self._opening.cwd, "mcpServers": self._opening.mcp_servers, **self._dialect.setup}

    def _resume(self, method: str) -> Exchange[None]:
        """If the agent agrees, `wake` reports `Opened` once the replay is over."""
        # `session/resume` should replay nothing, but filter it too in case the agent does.
        self.resuming, self._replay = True, (replay := Replay(imports=self._opening.with_history))
        self._options = Options(self._opening.options, self._dialect.mode)
        reply = yield self._step(method, {"sessionId": self._opening.resume, **self._setup()})
        if isinstance(reply, Success):
            self._session_id = self._opening.resume
            self._options.read(reply.result)
            replay.replied(self._now)
            self.deadline = replay.deadline
            return
        self.resuming, unknown = False, reply.code == jsonrpc.METHOD_NOT_FOUND
        if failures.open_elsewhere(reply):
            raise GiveUp.to_another_process(failures.describe(reply))
        if self._sign_in.needed(reply):
            yield from self._sign_in_and_open(reply)
        elif unknown and method == "session/resume" and self._capabilities.get("loadSession"):
            yield from self._resume("session/load")
        elif unknown or failures.conversation_gone(reply):
            yield from self._start_afresh(f"the agent refused `{method}`: {failures.describe(reply)}")
        else:
            problem = failures.explained(reply)
            raise GiveUp.resuming(problem.message if problem else failures.describe(reply))

    def _start_afresh(self, refusal: str | None) -> Exchange[None]:
        if refusal and self._opening.with_history:
            raise GiveUp.importing(refusal)
        self._replay, self._options = None, Options(mode=self._dialect.mode)
        self._meter.count_from(None)
        if isinstance(reply := (yield self._step("session/new", self._setup())), Failure):
            yield from self._sign_in_and_open(reply)
        elif session_id := field(reply.result, "sessionId", str):
            self._options.read(reply.result)
            self._dialect.created(reply.result)
            yield from self._opened(session_id, resumed=False, refusal=refusal)
        else:
            raise GiveUp("The agent's reply to `session/new` has no sessionId.")

    def _opened(self, session_id: str, *, resumed: bool, refusal: str | None = None) -> list[Output]:
        self.phase, self.resuming, self._session_id = None, False, session_id
        extra = (kind for kind, name in _BLOCK_CAPABILITIES.items() if self._can("promptCapabilities", name))
        resumable = self._can("sessionCapabilities", "resume") or bool(self._capabilities.get("loadSession"))
        transports = tuple(name for name in ("http", "sse") if self._can("mcpCapabilities", name))
        accepts = ("text", "resource_link", *extra)
        steerable = self._takes_steering or self._dialect.drain_method is not None
        opened = interface.Opened(session_id, resumed, accepts, refusal, resumable, transports, steerable)
        return [*self._ask_for_usage(None), self._options.report(), opened]

    # The conversation

    def _prompt(self, blocks: list[JsonObject]) -> tuple[str, JsonObject]:
        return "session/prompt", {"sessionId": self._session_id, "prompt": blocks}

    def _ask_for_usage(self, tool: interface.ToolUpdate | None) -> list[interface.Write]:
        command = self._dialect.usage_prompt(tool)
        return [self._exchanges.send(*self._prompt(command))] if command else []

    def _turn(self, turn_id: str, blocks: list[JsonObject]) -> Exchange[None]:
        self._dialect.begin_turn()
        self._meter.begin_turn()
        self._prompted, self._steerable_turn = True, turn_id
        reply = yield Ask(*self._prompt(blocks))
        if command := self._dialect.usage_prompt(None):
            yield Ask(*self._prompt(command))
        self._prompted = self._works_unprompted = False
        self._steerable_turn, (read, unread_blocks) = None, self._waiting_texts.as_prompt()
        if field(counted := result_of(reply).get("usage"), "inputTokens", int) is not None:
            yield self._dialect.count_turn(Spent.of(counted))
        ending = self._ending(turn_id, reply)
        if unread_blocks and ending.stop_reason == "end_turn":
            # The agent has ended without asking for these texts, so the same turn goes on with them.
            yield from read
            yield from self._exchanges.run(self._turn(turn_id, unread_blocks))
            return
        if self._answers.refs:
            self.deadline = self._now + steering.ANSWER_SECONDS
        yield from self._answers.finish(ending)

    def _ending(self, turn_id: str, reply: Reply) -> interface.Finished:
        claimed, self._only_claims_to_resume = self._only_claims_to_resume, False
        if isinstance(reply, Success):
            stop_reason = field(reply.result, "stopReason", str)
            if stop_reason != "end_turn" or not (hidden := self._dialect.failure()):
                may_miss = self._dialect.may_miss_new_tools
                return interface.Finished(turn_id, stop_reason, may_miss_new_tools=may_miss)
            reply, claimed = Failure(reply.id, jsonrpc.INTERNAL_ERROR, hidden), False
        cause = failures.describe(reply)
        problem = Problem(Reason.AGENT_ERROR, f"The agent failed the prompt: {cause}")
        if claimed and says_gone(cause):
            raise GiveUp(problem, refused=True)
        known = failures.explained(reply) or failures.limit_reached(reply, self._limits)
        error = known or self._sign_in.needed(reply, in_turn=True) or problem
        return interface.Finished(turn_id, error=error)

    def _steer(self, order: interface.Steer) -> Exchange[None]:
        if order.turn_id != self._steerable_turn:
            yield interface.Steered(order.ref, taken=False)
        elif self._takes_steering:
            self._answers.refs.append(order.ref)
            params = {"sessionId": self._session_id, "prompt": order.blocks, "_meta": steering.ONLY_IN_A_TURN}
            outcome = result_of((yield Ask(acp.STEERING, params))).get("outcome")
            yield from self._answers.answer(interface.Steered(order.ref, taken=outcome in steering.TAKEN))
            if not self._answers.held:
                self.deadline = math.inf
        else:
            self._waiting_texts.orders.append(order)
            yield interface.Steered(order.ref, taken=True, unread=True)

    def _set_option(self, order: interface.SetOption) -> Exchange[None]:
        reply = yield self._options.request(order, {"sessionId": self._session_id})
        if isinstance(reply, Failure):
            yield interface.OptionSet(order, failures.describe(reply))
        else:
            self._options.accept(order, reply.result)
            yield from (self._options.report(), interface.OptionSet(order))

    def _update(self, session_id: Any, update: JsonObject) -> list[Output]:
        if session_id is not None and session_id != self._session_id:
            if session_id == self._opening.resume and not self._replay:
                return []  # The rest of a replay, from a resume that the agent then refused.
            if self._session_id is not None:
                return self._pass_on(events.Raw(update))  # The update belongs to a subagent.
        if (kind := update.get("sessionUpdate")) in ("current_mode_update", "config_option_update"):
            self._options.read(update)
            # While the conversation opens, `_opened` will report the options.
            return [] if self.phase else self._pass_on(self._options.report())
        report = self._dialect.usage(update) if kind == "usage_update" else self._updates.translate(update)
        if self._replay:
            self._dialect.count(update)  # A replay costs nothing, but it may give the totals to count from.
            replayed = chunk("user", update) if kind == "user_message_chunk" else report
            return self._pass_on(self._dialect.replayed(replayed))
        if isinstance(report := self._dialect.reword(update, report), interface.ToolUpdate):
            self._works_unprompted = True
            return [report, *self._ask_for_usage(report)]
        plan = self._limits.note(info) if (info := acp.dig(update, "_meta", "_claude/rateLimit")) else []
        if usage := self._dialect.count(update):
            return [*plan, *([] if isinstance(report, events.Usage) else self._pass_on(report)), usage]
        return [*plan, *self._pass_on(report)]

    def _pass_on(self, report: interface.Report | None) -> list[Output]:
        if self._replay is None:
            self._works_unprompted |= isinstance(report, (interface.Chunk, interface.ToolUpdate))
            return [report] if report else []
        passed = self._replay.filter(report, self._now)
        self.deadline = self._replay.deadline
        return [*passed]
