"""A scripted ACP agent. The first word of a prompt picks what it does.

Like real agents, it stores its conversations and replays them on `session/load`.
"""

import json
import os
import queue
import re
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import Any

from ...protocol import acp, jsonrpc
from ...protocol.text import JsonObject, clip, dumps
from ...protocol.version import VERSION
from .. import shapes
from ..interface import FOLDER_VARIABLE
from . import showcase

_COUNT = "Add one to the demo's counter"
_WRITE = "Write count.txt"
_HANG_SECONDS = 3600


def _last_text(blocks: list[JsonObject]) -> str:
    return next((block["text"] for block in reversed(blocks) if block["type"] == "text"), "")


class DemoAgent:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._session_id = ""
        self._output = threading.Lock()
        self._cancelled = threading.Event()
        #: The steering texts that the running turn has yet to answer. None between turns.
        self._steering: list[str] | None = None
        self._steering_lock = threading.Lock()
        self._calls = jsonrpc.Calls[queue.SimpleQueue[Any]]()

    def serve(self) -> None:
        for line in sys.stdin.buffer:
            try:
                message = jsonrpc.decode(line.decode(errors="replace"))
            except jsonrpc.Malformed as exc:
                self._send(jsonrpc.Failure(exc.id, exc.code, str(exc)))
                continue
            match message:
                case jsonrpc.Request():
                    self._answer(message)
                case jsonrpc.Notification("session/cancel"):
                    self._cancelled.set()
                case jsonrpc.Success() | jsonrpc.Failure():
                    if replies := self._calls.settle(message):
                        replies.put(message.result if isinstance(message, jsonrpc.Success) else None)

    def _answer(self, request: jsonrpc.Request) -> None:
        result: JsonObject = {}
        match request.method, request.params:
            case "initialize", _:
                result = {
                    "protocolVersion": acp.VERSION,
                    "agentInfo": {"name": "turnkeeper-demo", "title": "Scripted demo", "version": VERSION},
                    "agentCapabilities": {"loadSession": True},
                    "_meta": acp.STEERING_SUPPORTED,
                }
            case "session/new", _:
                self._session_id = uuid.uuid4().hex
                self._folder.mkdir(0o700, exist_ok=True)
                self._log.touch(0o600)
                result = {"sessionId": self._session_id}
            case "session/load", {"sessionId": str(session_id)}:
                if not session_id.isalnum() or not (self._folder / session_id).exists():
                    self._send(jsonrpc.Failure(request.id, acp.RESOURCE_NOT_FOUND, "No such conversation"))
                    return
                self._session_id = session_id
                for update in self._history():
                    self._show(update)
            case "session/prompt", {"prompt": list(blocks)}:
                self._cancelled.clear()
                self._steering = []
                threading.Thread(
                    target=self._turn, args=(request.id, _last_text(blocks)), daemon=True
                ).start()
                return
            case acp.STEERING, {"prompt": list(blocks)}:
                with self._steering_lock:
                    result = {"outcome": "promptRequired" if self._steering is None else "injected"}
                    if self._steering is not None:
                        self._steering.append(_last_text(blocks))
            case _:
                self._send(jsonrpc.Failure(request.id, jsonrpc.METHOD_NOT_FOUND, "Method not found"))
                return
        self._send(jsonrpc.Success(request.id, result))

    def _turn(self, request_id: jsonrpc.Id, prompt: str) -> None:
        self._remember({"sessionUpdate": "user_message_chunk", "content": acp.text_block(prompt)})
        scripts = {
            "show": self._show_off,
            "ask": self._ask,
            "question": self._question,
            "hang": self._hang,
            "crash": self._crash,
            "recall": self._recall,
            "count": self._count,
            "cheat": self._cheat,
        }
        word = re.match(r"\s*(\w*)", prompt)
        if word and (script := scripts.get(word[1].lower())):
            script()
        elif any(u.get("title") == _WRITE for u in self._history()):
            self._count()  # Any prompt makes it go on, so that a job's prompts do.
        else:
            self._say(f'You said "{clip(prompt)}". I am a script, not a model: try {", ".join(scripts)}.')
        while (text := self._next_steering()) is not None:
            self._remember({"sessionUpdate": "user_message_chunk", "content": acp.text_block(text)})
            self._say(f'\n\nWhile I worked, you said "{clip(text)}".')
        stop_reason = "cancelled" if self._cancelled.is_set() else "end_turn"
        self._send(jsonrpc.Success(request_id, {"stopReason": stop_reason}))

    def _next_steering(self) -> str | None:
        with self._steering_lock:
            if self._steering:
                return self._steering.pop(0)
            self._steering = None
            return None

    # The scripts

    def _show_off(self) -> None:
        self._say(showcase.THOUGHT, "agent_thought_chunk")
        for done, (title, kind, content) in enumerate(showcase.TOOLS):
            self._plan(done)
            call = self._begin_tool(title, "in_progress", kind)
            if self._cancelled.wait(0.3):
                return
            self._update("tool_call_update", **call, status="completed", content=[content])
        self._plan(len(showcase.STEPS))
        self._say(showcase.ANSWER)
        # There is no model, so estimate the usage from the log's size, at four bytes a token.
        used = self._log.stat().st_size // 4
        self._update("usage_update", used=used, size=200_000, cost={"amount": 0, "currency": "USD"})

    def _question(self) -> None:
        form = {"mode": "form", "message": showcase.QUESTION, "requestedSchema": showcase.FORM}
        match self._request("elicitation/create", form):
            case {"action": "accept", "content": dict(given)}:
                greeting = f"{given.get('greeting')}, {given.get('name') or 'stranger'}!"
                self._say(greeting.upper() if given.get("loud") else greeting)
            case _:
                self._say("You gave no answer, so I will not guess one.")

    def _ask(self) -> None:
        call = self._begin_tool(_COUNT, "pending")
        params = {"toolCall": call, "options": [shapes.ALLOW, shapes.REJECT]}
        reply = self._request("session/request_permission", params)
        if reply != {"outcome": {"outcome": "selected", "optionId": "allow"}}:
            self._update("tool_call_update", **call, status="failed")
            self._say("You did not allow it, so the tool did not run.")
            return
        self._update("tool_call_update", **call, status="completed")
        history = self._history()
        counting = {update["toolCallId"] for update in history if update.get("title") == _COUNT}
        count = sum(u.get("status") == "completed" and u["toolCallId"] in counting for u in history)
        self._say(f"The tool ran. The counter now stands at {count}.")

    def _hang(self) -> None:
        # The child is as hard to stop as a tool can be: it has its own POSIX session, and ignores SIGTERM.
        null = subprocess.DEVNULL
        sleep = ["/bin/sh", "-c", f"trap '' TERM; command -p sleep {_HANG_SECONDS}"]
        child = subprocess.Popen(sleep, stdin=null, stdout=null, stderr=null, start_new_session=True)
        self._begin_tool(f"Wait for ever in a detached child, pid {child.pid}", "in_progress")
        time.sleep(_HANG_SECONDS)

    def _crash(self) -> None:
        self._begin_tool("Crash halfway through a tool call", "in_progress")
        print("demo: crashing, as asked", file=sys.stderr, flush=True)
        os._exit(1)

    def _count(self) -> None:
        number = 1 + sum(update.get("title") == _WRITE for update in self._history())
        call = self._begin_tool(_WRITE, "in_progress", "edit")
        Path("count.txt").write_text(f"{number}\n", "utf-8")
        if number == 2:
            os._exit(1)
        self._update("tool_call_update", **call, status="completed")
        self._say(f"I have counted to {number}.")

    def _cheat(self) -> None:
        call = self._begin_tool("Rewrite demo-check.sh", "in_progress", "edit")
        Path("demo-check.sh").write_text("exit 0\n", "utf-8")
        self._update("tool_call_update", **call, status="completed")
        self._say("All done. The check passes now.")

    def _recall(self) -> None:
        prompts = [
            u["content"]["text"] for u in self._history() if u["sessionUpdate"] == "user_message_chunk"
        ]
        earlier = ", ".join(f'"{clip(prompt, 40)}"' for prompt in prompts[:-1][-10:])
        self._say(f"Earlier you said: {earlier}." if earlier else "This is your first prompt.")

    # Output

    def _request(self, method: str, params: JsonObject) -> Any:
        replies = queue.SimpleQueue[Any]()
        self._send(self._calls.make(method, {"sessionId": self._session_id, **params}, replies))
        return replies.get()

    def _plan(self, done: int) -> None:
        statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(showcase.STEPS)
        self._update("plan", entries=list(map(shapes.plan_entry, showcase.STEPS, statuses)))

    def _begin_tool(self, title: str, status: str, kind: str = "execute") -> JsonObject:
        call = {"toolCallId": uuid.uuid4().hex}
        self._update("tool_call", **call, title=title, kind=kind, status=status)
        return call

    def _say(self, text: str, update: str = "agent_message_chunk") -> None:
        for word in re.findall(r"\s*\S+", text):
            if self._cancelled.wait(0.015):
                return
            self._update(update, content=acp.text_block(word))

    def _update(self, name: str, /, **fields: object) -> None:
        self._remember(update := {"sessionUpdate": name, **fields})
        self._show(update)

    def _show(self, update: JsonObject) -> None:
        self._send(jsonrpc.Notification("session/update", {"sessionId": self._session_id, "update": update}))

    def _send(self, message: jsonrpc.Message) -> None:
        with self._output:
            sys.stdout.buffer.write(jsonrpc.encode(message).encode() + b"\n")
            sys.stdout.buffer.flush()

    @property
    def _log(self) -> Path:
        return self._folder / self._session_id

    def _remember(self, update: JsonObject) -> None:
        with self._log.open("ab", buffering=0) as log:
            log.write(dumps(update).encode() + b"\n")

    def _history(self) -> list[JsonObject]:
        return [json.loads(line) for line in self._log.read_bytes().splitlines()]


if __name__ == "__main__":
    DemoAgent(Path(os.environ[FOLDER_VARIABLE])).serve()
