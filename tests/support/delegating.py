"""Plays the part of an agent that delegates: it runs the session's MCP server, and calls its tools."""

import copy
import itertools
import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.daemon import PATIENCE, Session, until

#: A child that runs this works until `Project.proceed`.
SLOW = [["await_file", "proceed"], ["say", "marzipan"]]


class Tools:
    def __init__(self, process):
        self.process, self.ids, self.replies = process, itertools.count(1), {}

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def read(self):
        return json.loads(self.process.stdout.readline())

    def send(self, tool, id=None, **arguments):
        if isinstance(arguments.get("prompt"), list):
            arguments["prompt"] = json.dumps(arguments["prompt"])
        id, params = id or next(self.ids), {"name": tool, "arguments": arguments}
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}))
        return id

    def reply(self, id):
        while id not in self.replies:
            message = self.read()
            self.replies[message["id"]] = message
        return self.replies.pop(id)["result"]

    def result(self, id):
        reply = self.reply(id)
        assert not reply["isError"], reply
        assert json.loads(reply["content"][0]["text"]) == reply["structuredContent"]
        return reply["structuredContent"]

    def call(self, tool, **arguments):
        return self.result(self.send(tool, **arguments))

    def error(self, tool, **arguments):
        reply = self.reply(self.send(tool, **arguments))
        assert reply["isError"], reply
        return reply["content"][0]["text"]

    def spawn(self, prompt, **arguments):
        return self.call("spawn", prompt=prompt, **arguments)["sessionId"]

    def wait(self, **arguments):
        return [(one["outcome"], one["text"]) for one in self.call("wait", **arguments)["results"]]


@contextmanager
def tools_of(session, server=None):
    """Start the server that the session's agent was given, with an empty environment."""

    def given():
        servers = (one for heard in session.project.heard("session/new") for one in heard["mcpServers"])
        return next((one for one in servers if session.id in one["args"][-1]), None)

    server, pipe = server or until(given), subprocess.PIPE
    assert server["name"] == "turnkeeper"
    with subprocess.Popen(
        [server["command"], *server["args"]], stdin=pipe, stdout=pipe, text=True, env={}
    ) as process:
        yield Tools(process)
        process.stdin.close()
        assert process.wait(PATIENCE) == 0


@contextmanager
def parent_in_turn(daemon, project=None, **params):
    """The turn lasts until `end_turn`."""
    parent = daemon.session(project, delegate=True, **params)
    if "worktree" in params:  # The agent leaves its traces there.
        parent.project = copy.copy(parent.project)
        parent.project.path = Path(parent.get()["cwd"])
    parent.turn = parent.start(["say", "."], ["await_file", "end"])
    parent.wait("message")
    with tools_of(parent) as tools:
        yield parent, tools


def end_turn(parent):
    (parent.project.path / "end").touch()
    return parent.ended(parent.turn)


def child_of(daemon, parent, id):
    return Session(daemon.connect(), id, parent.project)


def results_heard(parent):
    """The results that reached an agent in the parent's directory as prompts."""
    texts = (heard["prompt"][-1]["text"] for heard in parent.project.heard("session/prompt"))
    return [text for text in texts if "<child-result>" in text]
