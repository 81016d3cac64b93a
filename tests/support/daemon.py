"""Runs a real daemon in a throwaway home, and talks to it with a WebSocket library that it does not use."""

import compileall
import importlib.util
import itertools
import json
import math
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from websockets.sync.client import connect, unix_connect

from support import warm
from support.agent import STRAYS
from support.system_path import system_path

COMMAND = warm.COMMAND
AGENT = Path(__file__).with_name("agent.py")
compileall.compile_file(AGENT, quiet=1)  # Python would compile a script again at each start.
#: How long to wait for something that must happen. No test passes or fails by being quick.
PATIENCE = 60


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


#: psutil works out a process's start from the time of the boot, which is in whole seconds.
BOOT_TIME_ERROR = 2


def alive(pid, born_by=math.inf):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() <= born_by
    return False


def findable_strays():
    """The kinds of descendant that a kill must find. One of them is known only by its rlimit mark."""
    marked = os.environ.get("TURNKEEPER_PLATFORM") != "portable"
    return [kind for kind in STRAYS if marked or kind != "orphan with no environment, in a new session"]


def prompt(*script):
    """One string is sent as it is; anything else is a script for the agent."""
    plain = len(script) == 1 and isinstance(script[0], str)
    return [{"type": "text", "text": script[0] if plain else json.dumps(script)}]


class Failed(Exception):
    def __init__(self, error):
        super().__init__(error["message"])
        self.code, self.data = error["code"], error["data"]


def refusal(call, *arguments, **options):
    """The reason and the message with which a call is refused."""
    with pytest.raises(Failed) as caught:
        call(*arguments, **options)
    return caught.value.data["reason"], str(caught.value)


def parameter_to_give(call, *arguments, **options):
    """The parameter that the call's refusal advises."""
    with pytest.raises(Failed) as caught:
        call(*arguments, **options)
    return caught.value.data["parameter"]


class Events(list):
    def of(self, type, **fields):
        return [event for event in self if event["type"] == type and fields.items() <= event.items()]

    def said(self, **fields):
        return "".join(event["content"]["text"] for event in self.of("message", role="agent", **fields))

    def tools(self):
        calls = {}
        for event in self.of("tool"):
            calls[event["toolId"]] = calls.get(event["toolId"], {}) | event
        return list(calls.values())

    def contexts(self):
        return [event["context"] for event in self.of("process.started")]


class Connection:
    def __init__(self, socket):
        self.socket = socket
        self.ids = itertools.count(1)
        self.replies, self.events, self.changes = {}, {}, []

    def receive(self):
        message = json.loads(self.socket.recv(PATIENCE))
        if message.get("method") == "session.events":
            self.events[message["params"]["sessionId"]] += message["params"]["events"]
        elif message.get("method") == "session.changed":
            self.changes.append(message["params"])
        else:
            self.replies[message["id"]] = message
        return message

    def send(self, method, **params):
        id = next(self.ids)
        self.socket.send(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))
        return id

    def result(self, id):
        while id not in self.replies:
            self.receive()
        if "error" in (reply := self.replies.pop(id)):
            raise Failed(reply["error"])
        return reply["result"]

    def call(self, method, **params):
        return self.result(self.send(method, **params))


class Project:
    """A session's directory, where the scripted agent reads its settings and leaves its traces."""

    def __init__(self, path):
        self.path = path
        path.mkdir()

    def set(self, **settings):
        (self.path / "agent.json").write_text(json.dumps(settings))
        return self

    def plan(self, *scripts):
        """What the agent does with its next prompts that are not scripts themselves."""
        (self.path / "plan").write_text(json.dumps(scripts))
        return self

    def trace(self, name):
        path = self.path / name
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def heard(self, method):
        return [message["params"] for message in self.trace("heard") if message.get("method") == method]

    def proceed(self):
        (self.path / "proceed").touch()

    def survivors(self):
        """A process that began after its pid was written is another, which has been given the same pid."""
        return [
            pid
            for name in ("pids", "strays")
            for pid in self.trace(name)
            if alive(pid, born_by=(self.path / name).stat().st_mtime + BOOT_TIME_ERROR)
        ]


class Session:
    def __init__(self, connection, id, project, after=0):
        self.connection, self.id, self.project = connection, id, project
        self.events = connection.events[id] = Events()
        self.call("session.subscribe", after=after)

    def call(self, method, **params):
        return self.connection.call(method, sessionId=self.id, **params)

    def get(self):
        return self.call("session.get")

    def wait(self, type, **fields):
        while not (found := self.events.of(type, **fields)):
            self.connection.receive()
        return found[0]

    def start(self, *script, **options):
        return self.call("turn.start", prompt=prompt(*script), **options)["turnId"]

    def ended(self, turn):
        return self.wait("turn.ended", turnId=turn)

    def run(self, *script, **options):
        """Run a turn that must complete, and return what the agent said in it."""
        ended = self.ended(turn := self.start(*script, **options))
        assert ended["outcome"] == "completed", json.dumps(ended)
        return self.events.said(turnId=turn)

    def begin(self, *script):
        """Start a turn, and wait until the agent has run this much of the script and hangs."""
        turn = self.start(*script, ["say", "…"], ["hang"])
        self.wait("message", turnId=turn)
        return turn

    def pause(self, *rest):
        """Start a turn that says "before,", and runs the rest of its script at `Project.proceed`."""
        turn = self.start(["say", "before,"], ["await_file", "proceed"], *rest)
        self.wait("message", turnId=turn)
        return turn

    def cancel(self, turn, **options):
        self.call("turn.cancel", turnId=turn, **options)
        return self.ended(turn)

    def answer(self, request, option):
        return self.call("approval.answer", approvalId=request["approvalId"], optionId=option)


class Daemon:
    command = COMMAND
    SCRIPTED = [sys.executable, "-IS", importlib.util.cache_from_source(AGENT)]

    def __init__(self, folder, config="", env=None, server="", **supervision):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir(parents=True, exist_ok=True)
        self.env = {
            "PATH": system_path(folder),
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "TURNKEEPER_HOME": str(self.home),
        }
        if platform := os.environ.get("TURNKEEPER_PLATFORM"):
            self.env["TURNKEEPER_PLATFORM"] = platform
        self.env |= env or {}
        self.process, self.sockets, self.projects = None, ExitStack(), []
        settings = {"cancel_grace": PATIENCE, "kill_grace": 0.2} | supervision
        (self.home / "config.toml").write_text(
            '[server]\nlisten = "127.0.0.1:0"\nallowed_origins = ["https://friend.example"]\n'
            + f"{server}\n[supervision]\n"
            + "".join(f"{name} = {value}\n" for name, value in settings.items())
            + f"[providers.scripted]\ncommand = {json.dumps(self.SCRIPTED)}\n{config}"
        )

    def in_default_folders(self):
        """As for a user who has not set TURNKEEPER_HOME. `home` is then only the state folder."""
        del self.env["TURNKEEPER_HOME"]
        (self.folder / ".config").mkdir(exist_ok=True)
        self.config = self.home.rename(self.folder / ".config/turnkeeper") / "config.toml"
        self.home = self.folder / ".local/state/turnkeeper"
        return self

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = warm.popen(
                [*self.command, "serve"], env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

        def address():
            assert self.process.poll() is None, self.log
            with suppress(FileNotFoundError):
                found = json.loads((self.home / "daemon.json").read_text())
                return found["pid"] == self.process.pid and found["url"]

        self.url = until(address)
        self.token = (self.home / "token").read_text().strip()
        return self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @property
    def holder_log(self):
        return log.read_text() if (log := self.home / "holder.log").exists() else ""

    def kill(self):
        self.process.kill()
        self.process.wait()

    def kill_with_holders(self):
        """As a power cut would, this leaves no turn to carry on."""
        self.kill()
        for holder in self.holders():
            holder.kill()
        until(lambda: not self.holders())

    def holders(self):
        """The living holders of this home, oldest first."""
        words = ["turnkeeper.providers.holder.main", self.env.get("TURNKEEPER_HOME", str(self.home))]
        found = [
            process
            for process in psutil.process_iter(["cmdline"])
            if (process.info["cmdline"] or [])[3:5] == words
        ]
        # Until it executes its program, a holder's child has the holder's command line.
        pids = {process.pid for process in found}
        with suppress(psutil.NoSuchProcess):
            return sorted((one for one in found if one.ppid() not in pids), key=psutil.Process.create_time)
        return self.holders()

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.sockets.close()
        try:
            self.stop()
        finally:
            self.kill()
            if self.process.returncode and self.holders():
                self.cli("daemon", "stop")  # The test has left the daemon dead.
        # Every test is also a test of these.
        assert "Traceback" not in self.log, self.log
        assert "Traceback" not in self.holder_log, self.holder_log
        assert not [pid for project in self.projects for pid in project.survivors()]

    @contextmanager
    def borrowed(self):
        """The connections and agents that are started in the block end with it.

        If they piled up in a daemon that tests share, each test would be slower than the last.
        """
        began, owners_sockets = time.time(), self.sockets
        with ExitStack() as self.sockets:
            try:
                yield self
                connection = self.local()
                ids = [
                    connection.send("session.archive", sessionId=session["sessionId"])
                    for session in connection.call("session.list", since=began, limit=1000)["sessions"]
                    if session["created"] >= began and session.get("process")
                ]
                for id in ids:
                    connection.result(id)
            finally:
                self.sockets = owners_sockets

    def socket(self, path="/rpc", **options):
        defaults = {
            "additional_headers": {"Authorization": f"Bearer {self.token}"},
            "max_queue": None,
            # Its ping thread draws from `random`, which Hypothesis would blame on whatever test is running.
            "ping_interval": None,
        }
        return self.sockets.enter_context(
            connect(self.url + path, proxy=None, close_timeout=1, **defaults | options)
        )

    def connect(self, **options):
        return Connection(self.socket(**options))

    def local(self):
        socket = unix_connect(str(self.home / "control.sock"), "ws://localhost/rpc", ping_interval=None)
        return Connection(self.sockets.enter_context(socket))

    def project(self, **settings):
        self.projects.append(Project(self.folder / f"project{len(self.projects)}").set(**settings))
        return self.projects[-1]

    def link(self, session=None):
        """A link that signs a browser in to the console."""
        return self.connect().call("console.link")["url"] + (f"&session={session.id}" if session else "")

    def session(self, project=None, provider="scripted", **params):
        project, connection = project or self.project(), self.connect()
        created = connection.call("session.create", provider=provider, cwd=str(project.path), **params)
        return Session(connection, created["sessionId"], project)

    def attach(self, session, after=0):
        return Session(self.connect(), session.id, session.project, after)

    def cli(self, *arguments, **options):
        options = {"input": "", "cwd": self.folder, "env": self.env, "timeout": PATIENCE, **options}
        return warm.run([*self.command, *arguments], **options)
