"""Measures `/acp` and the bridge with a real daemon, for docs/editors.md."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from support.daemon import PATIENCE, Daemon, prompt
from support.editor import BRIDGE, Editor

RUNS = 5
MB = 1_000_000
CHUNKS, CHUNK_PAUSE = 500, 0.01

#: Each chunk holds the time at which it was written. The monotonic clock is the same in every process.
TIMED_AGENT = f"""
import json, sys, time
def send(**message):
    print(json.dumps({{"jsonrpc": "2.0", **message}}), flush=True)
for line in sys.stdin:
    request = json.loads(line)
    for _ in range({CHUNKS} if request["method"] == "session/prompt" else 0):
        time.sleep({CHUNK_PAUSE})
        content = {{"type": "text", "text": f"{{time.monotonic()}} "}}
        update = {{"sessionUpdate": "agent_message_chunk", "content": content}}
        send(method="session/update", params={{"sessionId": "s", "update": update}})
    send(id=request["id"], result={{"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}})
"""


class Bridge:
    """Read with no thread in between, unlike the tests' own."""

    def __init__(self, daemon, provider):
        command, pipe = [*BRIDGE, "--provider", provider], subprocess.PIPE
        self.process = daemon.sockets.enter_context(
            subprocess.Popen(command, env=daemon.env, stdin=pipe, stdout=pipe)
        )

    def send(self, text):
        self.process.stdin.write(text.encode() + b"\n")
        self.process.stdin.flush()

    def recv(self, _):
        return self.process.stdout.readline()


def until_reply(editor, id):
    """The updates, each with the time that it came. To validate them would be most of the cost."""
    while True:
        frame, now = editor.socket.recv(PATIENCE), time.monotonic()
        if (message := json.loads(frame)).get("id") == id:
            assert "result" in message, message
            return
        yield now, message["params"]["update"]


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2])


def peak(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / MB


def delays(editor):
    updates = until_reply(editor, editor.send("session/prompt", prompt=prompt("go")))
    found = [
        (now - float(sent)) * 1000 for now, update in updates for sent in update["content"]["text"].split()
    ]
    assert len(found) == CHUNKS
    return found


def measure_chunks(daemon):
    direct = Editor.at(daemon, provider="timed").new(daemon.project())
    bridged = Editor(bridge := Bridge(daemon, "timed")).initialize().new(daemon.project())
    cpu = cpu_seconds(bridge.process.pid)
    runs = [(delays(direct), delays(bridged)) for _ in range(3)]
    cpu = (cpu_seconds(bridge.process.pid) - cpu) / (3 * CHUNKS) * 1000
    for name, samples in zip(["a WebSocket", "the bridge"], zip(*runs, strict=True), strict=True):
        cuts = statistics.quantiles([delay for run in samples for delay in run], n=100)
        print(f"Agent to editor through {name}: median {cuts[49]:.2f} ms, 95th percentile {cuts[94]:.2f} ms")
    print(f"The bridge: {cpu:.2f} ms of CPU for each chunk")


def measure_load(daemon, events):
    # Text and tool calls in turn, so that no two events can be merged.
    text = {"type": "text", "text": "word " * 20}
    updates = [
        {"sessionUpdate": "agent_message_chunk", "content": text},
        {
            "sessionUpdate": "tool_call",
            "toolCallId": "t",
            "title": "Read",
            "status": "completed",
            "content": [{"type": "content", "content": text}],
        },
    ]
    lines = "".join(
        json.dumps({"method": "session/update", "params": {"update": one}}) + "\n" for one in updates
    )
    connection = daemon.connect()
    id = connection.call("session.create", provider="scripted", cwd=str(daemon.project().path))["sessionId"]
    turn = connection.call("turn.start", sessionId=id, prompt=prompt(["write", lines, events // 2]))["turnId"]
    connection.call("turn.wait", sessionId=id, turnId=turn)
    daemon.stop()
    pid = daemon.start().process.pid  # So that its peak is that of the loads.
    editor = Editor(bridge := Bridge(daemon, "scripted")).initialize()
    before, runs = peak(pid), []

    def clients_cpu():
        return cpu_seconds(bridge.process.pid) + time.process_time()

    for _ in range(RUNS):
        cpu, others, began = cpu_seconds(pid), clients_cpu(), time.monotonic()
        told = sum(
            1 for _ in until_reply(editor, editor.send("session/load", sessionId=id, cwd="/", mcpServers=[]))
        )
        runs.append((time.monotonic() - began, cpu_seconds(pid) - cpu, clients_cpu() - others))
        assert told == events + 1
    wall, cpu, others = map(statistics.median, zip(*runs, strict=True))
    print(
        f"Loading {events:,} events through the bridge: {wall:.2f} s wall, {cpu:.2f} CPU s in the daemon "
        f"and {others:.2f} in the bridge and the reader; "
        f"the daemon's peak grew by {peak(pid) - before:.1f} MB, "
        f"and the bridge's is {peak(bridge.process.pid):.1f} MB"
    )


if __name__ == "__main__":
    config = f"[providers.timed]\ncommand = {json.dumps([sys.executable, '-c', TIMED_AGENT])}"
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), config) as daemon:
        measure_chunks(daemon)
        for events in (10_000, 100_000):
            measure_load(daemon, events)
