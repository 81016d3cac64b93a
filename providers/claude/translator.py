"""The client side of `claude --print` with stream-json both ways, without I/O.

Claude also starts turns by itself, when a background task ends, and each turn ends in a `result`.
So every prompt carries a uuid, and only a message that is about that uuid ends the prompt's turn.

Subagents run in the background, and Claude answers their reports in such turns. A prompt that has started one
is not done until then, so its turn ends only when Claude says that it is idle.
"""

from collections.abc import Sequence
from typing import assert_never
from uuid import uuid4

from attrs import define
from attrs import field as attribute

from ...protocol.errors import Problem, Reason
from ...protocol.jsonrpc import Failure, Request, Success
from ...protocol.text import JsonObject, clip, dumps, loads
from .. import interface, shapes
from ..interface import Output
from ..translation.common import (
    field,
    mcp_server_failed,
    needs_sign_in,
    own_turn_failed,
    retrying,
    says_gone,
    unreadable,
)
from ..translation.exchanges import Ask, BaseTranslator, Exchange, Exchanges, GiveUp, result_of
from ..translation.limits import ClaudeLimits
from . import system
from .options import Options
from .prompts import Steering, user_message
from .requests import Requests, control_response
from .stream import Stream

# No --permission-mode: any mode given here could be looser than the user's own setting.
_ARGUMENTS = (
    *("--print", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose"),
    *("--include-partial-messages", "--permission-prompt-tool", "stdio"),
)
_ACCEPTS = ("text", "resource_link", "image", "resource")
_STOP_REASONS = {
    "aborted_streaming": "cancelled",
    "aborted_tools": "cancelled",
    "max_turns": "max_turn_requests",
}
#: Claude waits for the answer to this hook between a batch of tool calls and its next request to the model.
#: That lets a budget stop it as exactly as `--max-budget-usd` would. The flag is of no use here: it is fixed
#: when the process starts, and once it is reached Claude refuses every prompt, a person's too.
_HOOKS = {"PostToolBatch": [{"hookCallbackIds": ["budget"]}]}
_INITIALIZE = {"forwardSubagentText": True, "hooks": _HOOKS}
#: Without `skip_behaviors`, Claude would read a week's transcripts for its answer.
_GET_USAGE = {"skip_behaviors": True}
#: The kinds of task that a model works in. The others are commands, such as a server that never ends.
_SUBAGENTS = ("local_agent", "local_workflow")
_SIGN_IN_FAULTS = ("authentication_failed", "oauth_org_not_allowed")


@define
class _Turn:
    id: str
    uuid: str
    #: Whether Claude will say when the prompt begins. Older versions never do.
    tracked: bool
    started: bool = False
    #: Claude has finished with the prompt, so the next `result` is the last chance to end the turn.
    done: bool = False
    stopping: bool = False
    #: The uuid of Claude's latest message in the main conversation.
    last_message: str | None = None
    #: The background tasks that this turn started, and that still run.
    tasks: set[str] = attribute(factory=set)
    has_subagents: bool = False
    #: How the turn will end once Claude is idle, unless a later result says otherwise.
    ending: interface.Finished | None = None
    steering: Steering = attribute(factory=Steering)

    def owns(self, result: JsonObject) -> bool:
        if self.done or self.ending:
            return True
        named = field(result, "user_message_uuids", list) or [result.get("user_message_uuid")]
        if any(named):
            return self.uuid in named
        begun = self.started or not self.tracked
        return begun and field(result.get("origin"), "kind", str) in (None, "human")


def _server(server: JsonObject) -> JsonObject:
    if "type" in server:
        return {"type": server["type"], "url": server["url"], "headers": shapes.by_name(server["headers"])}
    return {"command": server["command"], "args": server["args"], "env": shapes.by_name(server["env"])}


def _forking(bookmark: str) -> tuple[str, ...]:
    conversation, _, message = bookmark.partition(" ")
    return f"--resume={conversation}", f"--resume-session-at={message}", "--fork-session"


def _control_request(request: Request) -> interface.Write:
    body = {"subtype": request.method, **request.params}
    return interface.Write(dumps({"type": "control_request", "request_id": request.id, "request": body}))


class ClaudeTranslator(BaseTranslator):
    def __init__(self, opening: interface.Opening, sign_in: str = "") -> None:
        self._session_id = opening.resume or str(uuid4())
        # With `=`, an imported id cannot pass for a flag.
        self.arguments = (
            *_ARGUMENTS,
            *(_forking(opening.fork_at) if opening.fork_at else ()),
            f"--{'resume' if opening.resume else 'session-id'}={self._session_id}",
        )
        self.resuming = bool(opening.resume or opening.fork_at)
        self._opening = opening
        self._sign_in = sign_in
        self._exchanges = Exchanges(_control_request, id_type=str)
        self._options = Options()
        self._requests = Requests(opening.cwd)
        self._stream = Stream(opening.cwd, opening.usage)
        self._limits = ClaudeLimits()
        self._turn: _Turn | None = None
        #: Whether Claude is in a turn, prompted or not, and so will send a `result`.
        self._busy = False
        #: Whether Claude has said that it works, and so will say when it and its subagents are idle.
        self._will_say_idle = False
        #: Stands for the latest turn that Claude began by itself.
        self._own_turn = _Turn("", "", tracked=False)
        self._tracks_prompts = False
        #: Whether the latest prompt had one. No budget would cover a turn that Claude then began by itself.
        self._has_budget = False

    # The interface

    def obey(self, order: interface.Order) -> Sequence[Output]:
        match order:
            case interface.Prompt(turn_id, blocks, budget):
                self._turn = _Turn(turn_id, str(uuid4()), self._tracks_prompts)
                self._has_budget = bool(budget)
                return [user_message(self._turn.uuid, blocks)]
            case interface.Steer(ref, turn_id):
                if not (turn := self._turn) or turn.id != turn_id or turn.stopping:
                    return [interface.Steered(ref, taken=False)]
                # Only a Claude that tracks its messages says whether it has read one.
                return turn.steering.add(str(uuid4()), order) or (
                    turn.steering.send() if turn.tracked else []
                )
            case interface.Cancel():
                return self._interrupt(self._turn or self._own_turn) if self._turn or self._busy else []
            case interface.Answer() | interface.Respond():
                return self._requests.reply(order)
            case interface.SetOption():
                return self._exchanges.run(self._set_option(order))
            case _:
                assert_never(order)

    def hear(self, line: str, now: float) -> list[Output]:
        try:
            message = loads(line)
        except ValueError as exc:
            return unreadable(line, exc)
        if not (kind := field(message, "type", str)):
            return unreadable(line)
        # Fast path: nearly every line is a stream event.
        if kind == "stream_event":
            if message.get("parent_tool_use_id"):
                return []
            outputs = self._stream.event(event := message.get("event"))
            if not outputs and field(event, "type", str) == "message_stop":
                return self._exchanges.run(self._report_totals())
            return outputs
        match message:
            case {"type": "assistant", "message": dict(body)}:
                # A message that no model wrote, as for a slash command, may not be in the transcript.
                if (
                    self._turn
                    and not message.get("parent_tool_use_id")
                    and body.get("model") != "<synthetic>"
                ):
                    self._turn.last_message = field(message, "uuid", str)
                return self._stream.assistant(message, body)
            case {"type": "user", "message": dict(body)}:
                return self._stream.results(message, body, stopping=(self._turn or self._own_turn).stopping)
            case {"type": "result"}:
                return [self._start_failed(message)] if self.phase else self._result(message)
            case {"type": "command_lifecycle", "command_uuid": str(uuid), "state": state}:
                if (turn := self._turn) and uuid in turn.steering.unread:
                    return self._steering_progress(turn, uuid, state)
                return self._lifecycle(turn, state) if turn and turn.uuid == uuid else []
            case {"type": "control_request", "request_id": str(id), "request": {"subtype": "hook_callback"}}:
                return self._exchanges.run(self._report_totals(control_response(id, "success", response={})))
            case {"type": "control_request", "request_id": str(id), "request": dict(request)}:
                self._stream.show(str(request.get("tool_use_id")))
                return self._requests.hear(id, request)
            case {"type": "control_cancel_request", "request_id": str(id)}:
                return self._requests.withdraw(id)
            case {"type": "control_response", "response": {"request_id": str(id)} as response}:
                if response.get("subtype") == "error":
                    return self._exchanges.answered(Failure(id, 0, clip(str(response.get("error")), 2000)))
                return self._exchanges.answered(Success(id, response.get("response")))
        return [*self._track_state(message), *system.translate(message)]

    # Start-up

    def _start_up(self) -> Exchange[None]:
        if isinstance(reply := (yield self._step("initialize", _INITIALIZE)), Failure):
            raise GiveUp(f"Claude Code refused `initialize`: {reply.message}")
        hello, resumed, self.resuming = result_of(reply), self.resuming, False
        self._options.offer(hello.get("models"))
        self._options.observe(mode=field(hello, "current_permission_mode", str))
        yield system.commands(hello.get("commands"))
        # Otherwise the newer models' thinking comes with no text.
        yield self._exchanges.send("set_max_thinking_tokens", {"thinking_display": "summarized"})
        yield from self._exchanges.run(self._open())
        # Claude answers in order, so this answer comes before any prompt has cost anything.
        # An older Claude does not know the request.
        if resumed and (totals := field(result_of((yield Ask("get_usage", _GET_USAGE))), "session", dict)):
            self._stream.count_from(totals)

    def _open(self) -> Exchange[None]:
        settings = result_of((yield self._step("get_settings", {})))
        self._options.observe(model=field(settings.get("applied"), "model", str))
        # Not --mcp-config: the servers' settings hold keys, and any user can read a command line.
        if servers := {server["name"]: _server(server) for server in self._opening.mcp_servers}:
            if isinstance(reply := (yield self._step("mcp_set_servers", {"servers": servers})), Failure):
                raise GiveUp(f"Claude Code refused the MCP servers: {reply.message}")
            for name, why in (field(reply.result, "errors", dict) or {}).items():
                yield mcp_server_failed(name, str(why))
        self.phase = None
        yield from (self._options.report(), self._opened())

    def _start_failed(self, result: JsonObject) -> interface.Lost:
        text = _describe(result)
        if self.resuming and not says_gone(text):
            return GiveUp.resuming(text).report
        problem = Problem(Reason.START_FAILED, f"Claude Code could not start: {text}")
        return interface.Lost(problem, self.resuming, refused=self.resuming)

    def _opened(self) -> interface.Opened:
        resumed = bool(self._opening.resume or self._opening.fork_at)
        return interface.Opened(
            self._session_id, resumed, _ACCEPTS, mcp_transports=("http", "sse"), steerable=True
        )

    # The conversation

    def _report_totals(self, *then: interface.Write) -> Exchange[None]:
        """Unasked, Claude gives its cost, and its subagents' tokens, only as a turn ends.

        So they are asked for after each batch of calls, in case it crashes, and with a budget more often.
        `then` is written after the totals are reported, and so after the cancel that they may bring about.
        """
        if self._turn and (then or self._has_budget):
            # With `detached`, an interrupt does not wait for the answer.
            reply = yield Ask("get_usage", {**_GET_USAGE, "detached": True})
            yield from self._stream.usage(field(result_of(reply), "session", dict) or {}, final=False)
        yield from then

    def _set_option(self, order: interface.SetOption) -> Exchange[None]:
        if isinstance(reply := (yield self._options.request(order)), Failure):
            yield interface.OptionSet(order, reply.message)
        else:
            self._options.accept(order)
            yield from (self._options.report(), interface.OptionSet(order))

    def _track_state(self, message: JsonObject) -> list[Output]:
        """Update the options, conversation id, background tasks and usage limit from a system message."""
        match message:
            case {"type": "rate_limit_event", "rate_limit_info": info}:
                return self._limits.note(info)
            case {"subtype": "init"} if not self.phase:
                self._busy, self._own_turn = True, _Turn("", "", tracked=False)
                self._options.observe(field(message, "permissionMode", str), field(message, "model", str))
                if (id := field(message, "session_id", str)) and id != self._session_id:
                    self._session_id = id  # The conversation changed, as it does after /clear.
                    return [self._options.report(), self._opened()]
                unasked = self._interrupt(self._own_turn) if self._has_budget and not self._turn else []
                return [self._options.report(), *unasked]
            case {"subtype": "status", "permissionMode": str(mode)}:
                self._options.observe(mode)
                return [self._options.report()]
            case {"subtype": "session_state_changed", "state": state}:
                self._will_say_idle = state != "idle"
                if self._turn and self._turn.ending:
                    return self._finish(self._turn, self._turn.ending)
            case {"subtype": "task_started", "task_id": str(id)}:
                if (turn := self._turn or self._own_turn).stopping:
                    return [self._exchanges.send("stop_task", {"task_id": id})]
                turn.tasks.add(id)
                turn.has_subagents |= message.get("task_type") in _SUBAGENTS
            case {"subtype": "task_notification", "task_id": str(id)}:
                (self._turn or self._own_turn).tasks.discard(id)
        return []

    def _interrupt(self, turn: _Turn) -> list[interface.Write]:
        # Without `cancel_queued`, a prompt that has not begun would run after the interrupt.
        interrupt = self._exchanges.send("interrupt", {"cancel_queued": True})
        tasks, turn.tasks, turn.stopping = sorted(turn.tasks), set(), True
        return [interrupt, *(self._exchanges.send("stop_task", {"task_id": id}) for id in tasks)]

    def _lifecycle(self, turn: _Turn, state: object) -> list[Output]:
        if state in ("queued", "started"):
            self._tracks_prompts = turn.tracked = True
            turn.started = state == "started"
            return [] if turn.stopping else turn.steering.send()
        if state in ("completed", "cancelled", "discarded", "refused") and not (
            turn.steering.held or turn.ending
        ):
            if turn.started and self._busy:
                turn.done = True
                return []
            # No `result` is coming.
            if state in ("completed", "cancelled"):
                return self._finish(
                    turn, interface.Finished(turn.id, "end_turn" if state == "completed" else "cancelled")
                )
            message = f"Claude Code {state} the prompt. Send it again."
            return self._finish(turn, interface.Finished(turn.id, error=Problem(Reason.AGENT_ERROR, message)))
        return []

    def _finish(self, turn: _Turn, report: interface.Finished) -> list[Output]:
        if turn.has_subagents and self._will_say_idle and not turn.stopping:
            turn.ending = report
            return []
        if turn.steering.unread:
            turn.ending, turn.steering.held = None, report
            return []
        self._turn = None
        return [report]

    def _steering_progress(self, turn: _Turn, uuid: str, state: object) -> list[Output]:
        outputs = turn.steering.progress(uuid, state)
        if not (held := turn.steering.held):
            return outputs
        if state != "started":
            return [*outputs, *self._finish(turn, held)]
        # Claude has begun another turn for the text, so that turn's `result` is now the one to wait for.
        turn.uuid, turn.started, turn.done, turn.steering.held = uuid, True, False, None
        return [*outputs, retrying(held.error.message)] if held.error else outputs

    def _result(self, result: JsonObject) -> list[Output]:
        turn, usage, self._busy = self._turn, self._stream.usage(result), False
        fault, self._stream.fault = self._stream.fault, None
        # `subtype` misleads: an interrupt gives an error, and a failed request gives "success".
        stop_reason, problem = _STOP_REASONS.get(str(result.get("terminal_reason"))), None
        if fault in _SIGN_IN_FAULTS or result.get("api_error_status") == 401:
            problem = needs_sign_in(_describe(result).removesuffix(" · Please run /login"), self._sign_in)
        elif not stop_reason and (result.get("is_error") or result.get("subtype") != "success"):
            problem = self._limits.problem(fault, cause := _describe(result))
            problem = problem or Problem(Reason.AGENT_ERROR, f"Claude Code failed the prompt: {cause}")
        if turn is None or turn.steering.held or not turn.owns(result):
            return [*usage, own_turn_failed(problem.message)] if problem else [*usage]
        if problem:
            return [*usage, *self._finish(turn, interface.Finished(turn.id, error=problem))]
        if not stop_reason and result.get("stop_reason") in ("max_tokens", "refusal"):
            stop_reason = result["stop_reason"]
        bookmark = turn.last_message and f"{self._session_id} {turn.last_message}"
        finished = interface.Finished(turn.id, stop_reason or "end_turn", bookmark=bookmark)
        return [*usage, *self._finish(turn, finished)]


def _describe(result: JsonObject) -> str:
    errors = "; ".join(map(str, field(result, "errors", list) or []))
    return clip(field(result, "result", str) or errors or str(result.get("subtype")), 2000)
