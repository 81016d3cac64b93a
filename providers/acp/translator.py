"""The client side of ACP version 1, without I/O.

Start-up is a chain of requests, each made by the handler of the reply before it:

    initialize -> session/resume or session/load -> (the replay is dropped) -> Opened(resumed)
         |                     | gone
         +---------------------+-> session/new ---------------------------------> Opened(afresh)
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, assert_never

from attrs import evolve

from ...protocol import acp, events, jsonrpc
from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure, Success
from ...protocol.text import JsonObject
from ..interface import (
    Answer,
    Budget,
    Cancel,
    Chunk,
    Finished,
    Lost,
    Noise,
    Opened,
    Opening,
    OptionSet,
    Order,
    Output,
    Prompt,
    Report,
    Respond,
    SetOption,
    Steer,
    Steered,
    ToolUpdate,
    Write,
)
from ..translation.common import (
    CLIENT,
    Calls,
    Handler,
    could_not_import,
    could_not_resume,
    field,
    says_gone,
    unreadable,
    write,
)
from ..translation.limits import ClaudeLimits
from ..translation.meter import Meter, Spent
from ..translation.steering import AwaitedAnswers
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


class AcpTranslator:
    def __init__(self, opening: Opening, sign_in: str = "", auth_method: str = "") -> None:
        self.arguments: Sequence[str] = ()
        self.phase: str | None = None
        self.resuming = False
        self.deadline = math.inf
        self._opening = opening
        self._now = 0.0
        self._calls = Calls()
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

    def start(self) -> list[Write]:
        return [self._begin("initialize", _INITIALIZE, self._initialized)]

    def obey(self, order: Order) -> Sequence[Output]:
        session = {"sessionId": self._session_id}
        match order:
            case Prompt(turn_id, _, Budget()) if cause := self._dialect.blind_to_budgets:
                message = f"The job's budget would not hold, since {cause}, or use --max-time."
                return [Finished(turn_id, error=Problem(Reason.INVALID_PARAMS, message))]
            case Prompt(turn_id, blocks):
                return [self._prompt(turn_id, blocks)]
            case Steer():
                return self._steer(order)
            case Cancel():
                self._steerable_turn, self._waiting_texts.orders = None, []
                # An agent that is doing nothing might apply the cancel to its next prompt.
                working = self._prompted or self._works_unprompted
                self._works_unprompted = False
                return [write(jsonrpc.Notification("session/cancel", session))] if working else []
            case Answer() | Respond():
                return self._requests.reply(order)
            case SetOption():
                method, params = self._options.request(order)
                return [self._calls.call(method, session | params, partial(self._option_set, order))]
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
                return [Noise(line)]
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
                return self._calls.answered(message)
            case _:
                assert_never(message)

    def wake(self) -> list[Output]:
        if not self._replay:
            self.deadline = math.inf  # The turn waits no longer for the answers to its steering requests.
            unanswered = [Steered(ref, taken=True, unconfirmed=True) for ref in self._answers.refs]
            return [output for report in unanswered for output in self._answers.answer(report)]
        assert self._replay and self._opening.resume
        replay, self._replay, self.deadline = self._replay, None, math.inf
        if replay.is_empty and self._dialect.loads_what_is_gone:
            self.resuming, self._session_id = False, None
            return self._start_afresh("the agent has lost the conversation")
        self._only_claims_to_resume = True
        return [*replay.finish(), *self._opened(self._opening.resume, resumed=True)]

    # Start-up

    def _begin(self, method: str, params: JsonObject, handler: Handler) -> Write:
        self.phase = method
        return self._calls.call(method, params, handler)

    def _start_failed(self, failure: Failure) -> list[Output]:
        message = f"The agent refused `{self.phase}`: {failures.describe(failure)}"
        problem = self._sign_in.needed(failure)
        if problem and self._auth_method and self.phase != "initialize":
            method, self._auth_method, self._replay = self._auth_method, "", None
            return [self._begin("authenticate", {"methodId": method}, self._authenticated)]
        return [Lost(problem or Problem(Reason.START_FAILED, message))]

    def _authenticated(self, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Success):
            return self._open()
        return [Lost(self._sign_in.problem(reply))]

    def _initialized(self, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            return self._start_failed(reply)
        if (version := field(reply.result, "protocolVersion", int)) not in (acp.VERSION, None):
            message = f"The agent speaks ACP version {version}; Turnkeeper speaks version {acp.VERSION}."
            return [Lost(Problem(Reason.START_FAILED, message))]
        self._capabilities = field(reply.result, "agentCapabilities", dict) or {}
        methods = acp.objects(field(reply.result, "authMethods", list))
        self._sign_in = evolve(self._sign_in, methods=tuple(methods))
        self._dialect = dialect_of(field(reply.result, "agentInfo", dict), self._meter)
        self._takes_steering = acp.dig(reply.result, "_meta", "steering", "supported") is True

        for server in self._opening.mcp_servers:
            if "type" in server and not self._can("mcpCapabilities", server["type"]):
                message = f"The agent cannot use `{server['name']}`, an MCP server over {server['type']}."
                return [Lost(Problem(Reason.INVALID_PARAMS, message))]
        return self._open()

    def _open(self) -> list[Output]:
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

    def _resume(self, method: str) -> list[Output]:
        # `session/resume` should replay nothing, but filter it too in case the agent does.
        self.resuming, self._replay = True, Replay(imports=self._opening.with_history)
        self._options = Options(self._opening.options, self._dialect.mode)
        return [self._begin(method, {"sessionId": self._opening.resume, **self._setup()}, self._resumed)]

    def _resumed(self, reply: Success | Failure) -> list[Output]:
        assert self._replay
        if isinstance(reply, Success):
            self._session_id = self._opening.resume
            self._options.read(reply.result)
            self._replay.replied(self._now)
            self.deadline = self._replay.deadline
            return []
        self.resuming = False
        if problem := failures.open_elsewhere(reply):
            return [Lost(problem)]
        if self._sign_in.needed(reply):
            return self._start_failed(reply)
        unknown = reply.code == jsonrpc.METHOD_NOT_FOUND
        if unknown and self.phase == "session/resume" and self._capabilities.get("loadSession"):
            return self._resume("session/load")
        if unknown or failures.conversation_gone(reply):
            return self._start_afresh(f"the agent refused `{self.phase}`: {failures.describe(reply)}")
        problem = failures.explained(reply)
        return [could_not_resume(problem.message if problem else failures.describe(reply))]

    def _start_afresh(self, refusal: str | None) -> list[Output]:
        if refusal and self._opening.with_history:
            return [could_not_import(refusal)]
        self._replay, self._options = None, Options(mode=self._dialect.mode)
        self._meter.count_from(None)
        return [self._begin("session/new", self._setup(), partial(self._created, refusal))]

    def _created(self, refusal: str | None, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            return self._start_failed(reply)
        if not (session_id := field(reply.result, "sessionId", str)):
            message = "The agent's reply to `session/new` has no sessionId."
            return [Lost(Problem(Reason.START_FAILED, message))]
        self._options.read(reply.result)
        self._dialect.created(reply.result)
        return self._opened(session_id, resumed=False, refusal=refusal)

    def _opened(self, session_id: str, *, resumed: bool, refusal: str | None = None) -> list[Output]:
        self.phase, self.resuming, self._session_id = None, False, session_id
        extra = (kind for kind, name in _BLOCK_CAPABILITIES.items() if self._can("promptCapabilities", name))
        resumable = self._can("sessionCapabilities", "resume") or bool(self._capabilities.get("loadSession"))
        transports = tuple(name for name in ("http", "sse") if self._can("mcpCapabilities", name))
        accepts = ("text", "resource_link", *extra)
        steerable = self._takes_steering or self._dialect.drain_method is not None
        opened = Opened(session_id, resumed, accepts, refusal, resumable, transports, steerable)
        return [*self._ask_for_usage(), self._options.report(), opened]

    # The conversation

    def _prompt(self, turn_id: str, blocks: list[JsonObject]) -> Write:
        self._dialect.begin_turn()
        self._meter.begin_turn()
        self._prompted, self._steerable_turn = True, turn_id
        params = {"sessionId": self._session_id, "prompt": blocks}
        return self._calls.call("session/prompt", params, partial(self._prompt_answered, turn_id))

    def _ask_for_usage(self, tool: ToolUpdate | None = None, then: Handler = lambda _: []) -> list[Output]:
        if not ((command := self._dialect.usage_command) and self._dialect.usage_is_due(tool)):
            return []
        params = {"sessionId": self._session_id, "prompt": [acp.text_block(command)]}
        return [self._calls.call("session/prompt", params, then)]

    def _steer(self, order: Steer) -> list[Output]:
        if order.turn_id != self._steerable_turn:
            return [Steered(order.ref, taken=False)]
        if not self._takes_steering:
            self._waiting_texts.orders.append(order)
            return [Steered(order.ref, taken=True, unread=True)]
        self._answers.refs.append(order.ref)
        params = {"sessionId": self._session_id, "prompt": order.blocks, "_meta": steering.ONLY_IN_A_TURN}
        return [self._calls.call(acp.STEERING, params, partial(self._steering_answered, order.ref))]

    def _steering_answered(self, ref: str, reply: Success | Failure) -> list[Output]:
        outputs = self._answers.answer(steering.outcome(ref, reply))
        if not self._answers.held:
            self.deadline = math.inf
        return outputs

    def _prompt_answered(self, turn_id: str, reply: Success | Failure) -> list[Output]:
        asking = self._ask_for_usage(then=lambda _: self._end_turn(turn_id, reply))
        return asking or self._end_turn(turn_id, reply)

    def _end_turn(self, turn_id: str, reply: Success | Failure) -> list[Output]:
        *usage, ending = self._finished(turn_id, reply)
        read, blocks = self._waiting_texts.as_prompt()
        self._steerable_turn = None
        if not isinstance(ending, Finished):
            return [*usage, ending]
        if blocks and ending.stop_reason == "end_turn":
            # The agent has ended without asking for these texts, so the same turn goes on with them.
            return [*usage, *read, self._prompt(turn_id, blocks)]
        if self._answers.refs:
            self.deadline = self._now + steering.ANSWER_SECONDS
        return [*usage, *self._answers.finish(ending)]

    def _finished(self, turn_id: str, reply: Success | Failure) -> list[Output]:
        usage: list[Output] = []
        self._prompted = self._works_unprompted = False
        claimed, self._only_claims_to_resume = self._only_claims_to_resume, False
        if claimed and isinstance(reply, Failure) and says_gone(cause := failures.describe(reply)):
            return [Lost(Problem(Reason.AGENT_ERROR, f"The agent failed the prompt: {cause}"), refused=True)]
        if isinstance(reply, Success):
            if field(counted := field(reply.result, "usage", dict), "inputTokens", int) is not None:
                usage = [self._dialect.count_turn(Spent.of(counted))]
            stop_reason = field(reply.result, "stopReason", str)
            if stop_reason != "end_turn" or not (hidden := self._dialect.failure()):
                return [
                    *usage,
                    Finished(turn_id, stop_reason, may_miss_new_tools=self._dialect.may_miss_new_tools),
                ]
            reply = Failure(reply.id, jsonrpc.INTERNAL_ERROR, hidden)
        problem = Problem(Reason.AGENT_ERROR, f"The agent failed the prompt: {failures.describe(reply)}")
        known = failures.explained(reply) or failures.limit_reached(reply, self._limits)
        known = known or self._sign_in.needed(reply, in_turn=True)
        return [*usage, Finished(turn_id, error=known or problem)]

    def _option_set(self, order: SetOption, reply: Success | Failure) -> list[Output]:
        if isinstance(reply, Failure):
            return [OptionSet(order, failures.describe(reply))]
        self._options.accept(order, reply.result)
        return [self._options.report(), OptionSet(order)]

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
        if isinstance(report := self._dialect.reword(update, report), ToolUpdate):
            self._works_unprompted = True
            return [report, *self._ask_for_usage(report)] if self._dialect.usage_command else [report]
        plan = self._limits.note(info) if (info := acp.dig(update, "_meta", "_claude/rateLimit")) else []
        if usage := self._dialect.count(update):
            return [*plan, *([] if isinstance(report, events.Usage) else self._pass_on(report)), usage]
        return [*plan, *self._pass_on(report)]

    def _pass_on(self, report: Report | None) -> list[Output]:
        if self._replay is None:
            self._works_unprompted |= isinstance(report, (Chunk, ToolUpdate))
            return [report] if report else []
        passed = self._replay.filter(report, self._now)
        self.deadline = self._replay.deadline
        return [*passed]
