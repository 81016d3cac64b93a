"""An editor for tests, on `/acp` or through the bridge. It shares no code with the daemon.

Once `make test-real` or `make test-editors` has installed ACP's official schema, every frame that any
test receives is validated against it.
"""

import functools
import itertools
import json
import queue
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import jsonschema

from . import warm
from .daemon import COMMAND, PATIENCE, Failed, prompt

INSTALLED = Path(__file__).parents[2] / ".editors"
SCHEMA = INSTALLED.parent / ".agents/node_modules/@agentclientprotocol/sdk/schema/v1/schema.json"
BRIDGE = [*COMMAND, "acp"]
EVERYTHING = {
    "session": {"notices": {}, "compaction": {}, "configOptions": {"boolean": {}}},
    "plan": {},
    "elicitation": {"form": {}},
}


@functools.cache
def _validators():
    definitions = json.loads(SCHEMA.read_text())["$defs"]
    found = {}
    for name, definition in definitions.items():
        if "x-method" in definition or name == "Error":
            schema = {"$defs": definitions, "$ref": f"#/$defs/{name}"}
            key = definition.get("x-method"), name.endswith("Response")
            found[key] = jsonschema.Draft202012Validator(schema)
    return found


def validate(message, answered=None):
    """`answered` is the method of the request, if this is a result."""
    assert message["jsonrpc"] == "2.0"
    assert len(message.keys() & {"method", "result", "error"}) == 1
    if not SCHEMA.exists() or ("result" in message and answered.startswith("_")):
        return
    if "method" in message:
        _validators()[message["method"], False].validate(message["params"])
    elif "result" in message:
        _validators()[answered, True].validate(message["result"])
    else:
        _validators()[None, False].validate(message["error"])


def validate_all(sent, received):
    methods = {message["id"]: message["method"] for message in sent if {"id", "method"} <= message.keys()}
    assert received
    for message in received:
        validate(message, methods.get(message.get("id")))


def error_of(call, *arguments, **options):
    try:
        result = call(*arguments, **options)
    except Failed as failure:
        return failure.code, str(failure)
    raise AssertionError(f"It succeeded: {result}")


class Pipes:
    """The bridge as a child process, with the two methods of a WebSocket that `Editor` uses."""

    def __init__(self, env, *arguments):
        pipe = subprocess.PIPE
        self.process = warm.popen([*BRIDGE, *arguments], env=env, stdin=pipe, stdout=pipe, stderr=pipe)
        self._lines = queue.SimpleQueue()
        self._reader = threading.Thread(
            target=lambda: [self._lines.put(line) for line in self.process.stdout]
        )
        self._reader.start()

    def send(self, text):
        self.process.stdin.write((text if isinstance(text, bytes) else text.encode()) + b"\n")
        self.process.stdin.flush()

    def recv(self, timeout):
        return self._lines.get(timeout=timeout).decode()

    def close(self):
        if self.process.stderr.closed:
            return
        with self.process:
            try:
                with suppress(BrokenPipeError):
                    self.process.stdin.close()
                self.process.wait(PATIENCE)
            finally:
                self.process.kill()
                self._reader.join()
            self.stderr = self.process.stderr.read().decode()
        assert (self.process.returncode, "Traceback" in self.stderr) == (0, False), self.stderr


class Editor:
    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count(1)
        self.methods = {}
        #: All that has been received, in order.
        self.log = []
        self.session = None

    @classmethod
    def at(cls, daemon, capabilities=None, provider="scripted"):
        return cls(daemon.socket(f"/acp?provider={provider}", max_size=None)).initialize(capabilities)

    @classmethod
    def bridged(cls, daemon, *arguments, env=None):
        pipes = Pipes(daemon.env | (env or {}), "--provider", "scripted", *arguments)
        daemon.sockets.callback(pipes.close)
        return cls(pipes)

    def initialize(self, capabilities=None):
        self.agent = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {})
        return self

    def write(self, **message):
        self.socket.send(json.dumps({"jsonrpc": "2.0", **message}))

    def send(self, method, **params):
        self.methods[id := next(self.ids)] = method
        session = {"sessionId": self.session} if self.session else {}
        self.write(id=id, method=method, params=session | params)
        return id

    def receive(self):
        message = json.loads(self.socket.recv(PATIENCE))
        validate(message, self.methods.get(message.get("id")))
        self.log.append(message)
        return message

    def wait(self, test, skip=0):
        found = [message for message in self.log if test(message)]
        while len(found) <= skip:
            found += filter(test, [self.receive()])
        return found[skip]

    def reply(self, id):
        return self.wait(lambda message: message.get("id") == id and "method" not in message)

    def result(self, id):
        if "error" in (reply := self.reply(id)):
            raise Failed({"data": None, **reply["error"]})
        return reply["result"]

    def call(self, method, **params):
        return self.result(self.send(method, **params))

    def new(self, project, **params):
        self.opened = self.call("session/new", **{"cwd": str(project.path), "mcpServers": [], **params})
        self.session, self.project = self.opened["sessionId"], project
        return self

    def open(self, id, method="session/load", **params):
        self.session = id
        self.opened = self.call(method, **{"cwd": "/", "mcpServers": [], **params})
        return self

    def start(self, *script):
        return self.send("session/prompt", prompt=prompt(*script))

    def run(self, *script):
        return self.result(self.start(*script))["stopReason"]

    def begin(self, *script):
        """Start a turn, and wait until the agent has run this much of the script and hangs."""
        before = self.text().count("…")
        id = self.start(*script, ["say", "…"], ["hang"])
        while self.text().count("…") == before:
            self.receive()
        return id

    def stop(self):
        self.write(method="session/cancel", params={"sessionId": self.session})

    def request(self, method="session/request_permission", skip=0):
        return self.wait(lambda message: message.get("method") == method, skip)

    def choose(self, request, option):
        self.write(id=request["id"], result={"outcome": {"outcome": "selected", "optionId": option}})

    def withdrawn(self, request):
        return self.wait(lambda message: message.get("params") == {"requestId": request["id"]})

    def update(self, kind, **fields):
        wanted = {"sessionUpdate": kind, **fields}.items()
        found = self.wait(lambda message: wanted <= message.get("params", {}).get("update", {}).items())
        return found["params"]["update"]

    def updates(self, *kinds):
        updates = [
            message["params"]["update"] for message in self.log if message.get("method") == "session/update"
        ]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    def text(self, role="agent"):
        return "".join(chunk["content"].get("text", "") for chunk in self.updates(f"{role}_message_chunk"))

    def hear(self, text):
        while text not in self.text():
            self.receive()

    def methods_heard(self):
        return {message["method"] for message in self.log if "method" in message}
