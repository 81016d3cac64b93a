"""`make bench`: measures a real daemon with the scripted agent, for docs/performance.md."""

import statistics
import tempfile
import time
from pathlib import Path

import psutil

from support.daemon import Daemon, prompt
from support.model_server import KEY, model_server
from turnkeeper.protocol.text import dumps
from turnkeeper.providers.model.apis import anthropic, openai
from turnkeeper.providers.model.apis.reply import Question
from turnkeeper.providers.model.content import Finisher
from turnkeeper.providers.model.history import Assistant, Call, Result, Text, User
from turnkeeper.providers.model.repair import repair
from turnkeeper.providers.model.settings import Settings

RUNS = 5
MB = 1_000_000


def cpu_seconds(daemon):
    return sum(psutil.Process(daemon.process.pid).cpu_times()[:2])


def resident(daemon):
    """The daemon and its watcher. No agent may be running."""
    process = psutil.Process(daemon.process.pid)
    (watcher,) = process.children()
    return (process.memory_info().rss + watcher.memory_info().rss) / MB


def stream(daemon, chunks, pause):
    session = daemon.session()
    cpu, wall = cpu_seconds(daemon), time.monotonic()
    turn = session.start(["count", chunks, pause])
    while not session.events or session.events[-1]["type"] != "turn.ended":
        session.connection.receive()
    cpu, wall = cpu_seconds(daemon) - cpu, time.monotonic() - wall
    assert session.events.said(turnId=turn) == "".join(f"{n}," for n in range(chunks)), "text was lost"
    session.call("session.suspend")
    return cpu, wall, len(session.events.of("message"))


def built_in_agent(daemon):
    connection, began = daemon.connect(), time.monotonic()
    session = connection.call("session.create", provider="model", cwd=str(daemon.folder))
    ready = time.monotonic() - began
    id = session["sessionId"]
    turn = connection.call("turn.start", sessionId=id, prompt=prompt("hi"))["turnId"]
    assert connection.call("turn.wait", sessionId=id, turnId=turn)["outcome"] == "completed"
    memory = connection.call("session.get", sessionId=id)["process"]["memory"] / MB
    connection.call("session.delete", sessionId=id)
    return ready, memory


def build_request(api, messages):
    """Milliseconds, for a history whose calls all reuse one id, with every other one orphaned."""
    called = Assistant((Call("call_0", "read", {"path": "a"}),))
    cycle = [User((Text("x" * 200),)), called, Result("call_0", (Text("y" * 200),)), called]
    history, began = cycle * (messages // 4), time.process_time()
    question = Question("m", "system", repair(history, (), Finisher([])), [])
    dumps(api.request(Settings("openai", ""), "", question).body)
    return (time.process_time() - began) * 1000


def measure_built_in_agent():
    with tempfile.TemporaryDirectory() as folder, model_server() as server:
        config = (
            f'[providers.model]\napi = "openai"\nmodel = "m"\nbase_url = "{server.url}"\napi_key_env = "K"'
        )
        with Daemon(Path(folder), config, {"K": KEY}) as daemon:
            runs = [built_in_agent(daemon) for _ in range(RUNS)]
    ready, memory = map(statistics.median, zip(*runs, strict=True))
    print(f"The built-in agent: ready in {ready:.2f} s, {memory:.1f} MB resident after a turn")
    for api in (anthropic, openai):
        for messages in (1000, 10_000):
            took = statistics.median(build_request(api, messages) for _ in range(RUNS))
            print(f"A request of {messages:,} messages for {api.__name__.rpartition('.')[2]}: {took:.0f} ms")


def measure_daemon():
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon:
        time.sleep(1)
        print(f"Idle, with the watcher: {resident(daemon):.1f} MB resident")
        for chunks, pause in [(50_000, 0), (500_000, 0), (50_000, 0.00001)]:
            runs = [stream(daemon, chunks, pause) for _ in range(RUNS)]
            cpu, wall, events = map(statistics.median, zip(*runs, strict=True))
            pace = "with a sleep after each" if pause else "flat out"
            print(f"{chunks:,} chunks {pace}: {cpu:.2f} CPU s, {wall:.2f} s wall, {events} events")
        print(f"Idle again: {resident(daemon):.1f} MB resident")


if __name__ == "__main__":
    measure_daemon()
    measure_built_in_agent()
