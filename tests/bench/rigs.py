"""The same agent behind each tool, and one way to drive them all.

`open()` gives a session: a function from a prompt to the (arrival time, gist) of each of its updates.
"""

import http.client
import itertools
import json
import os
import queue
import shlex
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from support.daemon import PATIENCE, Daemon, prompt, until
from turnkeeper.protocol.websocket import WebSocket

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".peers" / "node_modules"
AGENT = [sys.executable, "-IS", str(Path(__file__).with_name("agent.py"))]


class Line:
    """JSON-RPC over any pair of functions that send and receive one message."""

    def __init__(self, send, receive, websocket=None):
        self.websocket = websocket
        self.send_text, self.receive_text, self.ids = send, receive, itertools.count(1)

    @classmethod
    def over(cls, websocket):
        def receive():
            while not websocket.received:
                assert websocket.read(time.monotonic() + 5 * PATIENCE), "no answer"
            return websocket.received.popleft()

        return cls(websocket.send, receive, websocket)

    def send(self, method, **params):
        id = next(self.ids)
        self.send_text(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        return id

    def receive(self):
        message = json.loads(self.receive_text())
        assert "error" not in message, message
        return message

    def call(self, method, **params):
        id = self.send(method, **params)
        while (message := self.receive()).get("id") != id:
            pass
        return message["result"]


def _gist(update):
    """A chunk's text. Of a tool call, `TITLE:OUTPUT,` in all, whether it comes in one update or in two."""
    if "status" not in update:
        return update["content"]["text"]
    closed = update["status"] == "completed"
    output = "".join(item["content"]["text"] for item in update.get("content", ()))
    return update.get("title", "") + f":{output}," * closed


def acp_session(line):
    line.call("initialize", protocolVersion=1, clientCapabilities={})
    session = line.call("session/new", cwd="/", mcpServers=[])

    def begin(text):
        return line.send("session/prompt", **session, prompt=prompt(text))

    def run(text):
        id = begin(text)
        while (message := line.receive()).get("id") != id:
            if message.get("method") == "session/update":
                yield time.monotonic(), _gist(message["params"]["update"])

    run.line, run.begin = line, begin
    return run


class Rig(ExitStack):
    #: How many sessions and rounds it is given, how many round trips in each round, and whether floods.
    sessions, rounds, round_trips, floods = 50, 11, 40, True

    def __init__(self, folder):
        super().__init__()
        self.folder, self.roots, self.websockets = folder, [], []
        self.env = {"HOME": str(folder), "PATH": f"{ROOT}/.agents/node/bin:{os.defpath}", "LANG": "C.UTF-8"}
        self.callback(self._end)

    def spawn(self, *argv, **options):
        quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
        process = subprocess.Popen(argv, env=self.env, cwd=self.folder, **quiet | options)
        self.roots.append(psutil.Process(process.pid))
        return process

    def _family(self):
        for root in self.roots:
            with suppress(psutil.Error):
                yield from (root, *root.children(recursive=True))

    def _end(self):
        for process in list(self._family()):
            with suppress(psutil.Error):
                process.kill()

    def own(self):
        """All its processes but the agents."""
        found = []
        for process in self._family():
            with suppress(psutil.Error):
                if process.cmdline()[-2:] != AGENT[-2:]:
                    found.append(process)
        return found

    def cpu(self):
        """From each process's CPU-time clock, which is far finer than the ticks that psutil reads."""
        return sum(time.clock_gettime((~process.pid << 3) | 2) for process in self.own())

    def memory(self, *, shared_once=False):
        """Processes of one program share its code, which is in the resident size of each."""
        sizes = [process.memory_info() for process in self.own()]
        repeated = sum(sorted(size.shared for size in sizes)[:-1]) if shared_once else 0
        return (sum(size.rss for size in sizes) - repeated) / 1e6

    def listening(self, *argv):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.spawn(*(word.replace("PORT", str(self.port)) for word in map(str, argv)))

        def answers():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        until(answers)


class Direct(Rig):
    name, sessions = "direct", 0

    def open(self):
        agent = self.spawn(*AGENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return acp_session(
            Line(lambda text: os.write(agent.stdin.fileno(), f"{text}\n".encode()), agent.stdout.readline)
        )


class Turnkeeper(Rig):
    name = "Turnkeeper"

    def __init__(self, folder, **supervision):
        super().__init__(folder)
        self.daemon = Daemon(folder, f"[providers.bench]\ncommand = {json.dumps(AGENT)}", **supervision)
        self.start()

    def start(self):
        self.roots = [psutil.Process(self.daemon.start().process.pid)]

    def _end(self):
        self.daemon.stop()

    def websocket(self):
        websocket = WebSocket.remote("/rpc", self.daemon.url, self.daemon.token)
        self.callback(websocket.close)
        self.websockets.append(websocket)
        return websocket

    def connect(self):
        return Line.over(self.websocket())

    def create(self, line):
        return line.call("session.create", provider="bench", cwd=str(self.folder))["sessionId"]

    def open(self, id=None):
        line = self.connect()
        id = id or self.create(line)
        line.call("session.subscribe", sessionId=id, after=line.call("session.get", sessionId=id)["lastSeq"])

        def begin(text):
            line.send("turn.start", sessionId=id, prompt=prompt(text))

        def run(text):
            begin(text)
            while True:
                for event in line.receive().get("params", {}).get("events", ()):
                    if event["type"] in ("message", "tool"):
                        yield time.monotonic(), _gist(event)
                    elif event["type"] == "turn.ended":
                        assert event["outcome"] == "completed", event
                        return

        run.id, run.line, run.begin = id, line, begin
        return run


class StdioToWs(Rig):
    name, argv = "stdio-to-ws", [PEERS / ".bin/stdio-to-ws", "-q", "-p", "PORT", shlex.join(AGENT)]

    def __init__(self, folder):
        super().__init__(folder)
        self.listening(*self.argv)

    def open(self):
        websocket = WebSocket.remote("/", f"ws://127.0.0.1:{self.port}", "")
        self.callback(websocket.close)
        self.websockets.append(websocket)
        return acp_session(Line.over(websocket))


class BareTrio(StdioToWs):
    name, sessions, floods = "bare-trio", 0, False
    argv = [sys.executable, Path(__file__).with_name("relay.py"), "PORT", *AGENT]


class SandboxAgent(Rig):
    name = "sandbox-agent"

    def __init__(self, folder):
        super().__init__(folder)
        (program,) = PEERS.glob("@sandbox-agent/cli-*/bin/sandbox-agent")
        launcher = folder / ".local/share/sandbox-agent/bin/agent_processes/pi-acp"
        launcher.parent.mkdir(parents=True)
        launcher.write_text(f"#!/bin/sh\nexec {shlex.join(AGENT)}\n")
        for path in (program, launcher):
            path.chmod(0o755)
        self.env["SANDBOX_AGENT_REQUIRE_PREINSTALL"] = "1"
        self.listening(program, "server", "--no-token", "--no-telemetry", "--port", "PORT")
        self._names = itertools.count()

    def open(self):
        """Requests are POSTs that return with their replies. Replies come in the event stream as well."""
        path, outbox = f"/v1/acp/s{next(self._names)}", queue.SimpleQueue()
        posts, stream = (http.client.HTTPConnection("127.0.0.1", self.port, 5 * PATIENCE) for _ in range(2))

        def post(text):
            posts.request("POST", f"{path}?agent=pi", text.encode(), {"Content-Type": "application/json"})
            posts.getresponse().read()

        post(
            json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}})
        )
        stream.request("GET", path, headers={"Accept": "text/event-stream"})
        events = (line[5:] for line in stream.getresponse() if line.startswith(b"data:"))
        threading.Thread(target=lambda: [post(text) for text in iter(outbox.get, None)], daemon=True).start()
        return acp_session(Line(outbox.put, events.__next__))


class Acpx(Rig):
    """Each prompt is a command, and each session has an owner process."""

    name, sessions, rounds, round_trips = "acpx", 5, 1, 5

    def __init__(self, folder):
        super().__init__(folder)
        (folder / ".acpx").mkdir()
        (folder / ".acpx/config.json").write_text(
            json.dumps({"agents": {"mock": {"command": shlex.join(AGENT)}}})
        )
        self._names, self._commands_cpu = itertools.count(), 0

    def cpu(self):
        return super().cpu() + self._commands_cpu

    def _family(self):
        # Owners detach themselves, but they keep the home that this rig gave them.
        for process in psutil.process_iter(["environ"]):
            if (process.info["environ"] or {}).get("HOME") == str(self.folder):
                yield process

    def _command(self, *arguments):
        command = self.spawn(
            PEERS / ".bin/acpx", "--format", "json", "mock", *arguments, stdout=subprocess.PIPE
        )
        for line in command.stdout:
            if (message := json.loads(line)).get("method") == "session/update":
                yield time.monotonic(), _gist(message["params"]["update"])
        self._commands_cpu += sum(os.wait4(command.pid, 0)[2][:2])
        command.returncode = 0

    def open(self):
        name = f"s{next(self._names)}"
        list(self._command("sessions", "new", "--name", name))
        list(self._command("-s", name, "echo"))
        return lambda text: self._command("-s", name, text)
