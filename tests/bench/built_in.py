"""Measures the built-in agent's start, its memory, and the cost of building a request."""

import statistics
import tempfile
import time
from pathlib import Path

from support.daemon import Daemon, prompt
from support.model_server import KEY, StrictModel, serving
from turnkeeper.protocol.text import dumps
from turnkeeper.providers.model.apis import anthropic, openai, responses
from turnkeeper.providers.model.apis.reply import Question
from turnkeeper.providers.model.content import Finisher
from turnkeeper.providers.model.history import Assistant, Call, Result, Text, User
from turnkeeper.providers.model.repair import repair
from turnkeeper.providers.model.settings import Settings

RUNS = 5
MB = 1_000_000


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
    with tempfile.TemporaryDirectory() as folder, serving(StrictModel()) as model:
        config = (
            f'[providers.model]\napi = "openai"\nmodel = "m"\nbase_url = "{model.url}"\napi_key_env = "K"'
        )
        with Daemon(Path(folder), config, {"K": KEY}) as daemon:
            runs = [built_in_agent(daemon) for _ in range(RUNS)]
    ready, memory = map(statistics.median, zip(*runs, strict=True))
    print(f"The built-in agent: ready in {ready:.2f} s, {memory:.1f} MB resident after a turn")
    for api in (anthropic, openai, responses):
        for messages in (1000, 10_000):
            took = statistics.median(build_request(api, messages) for _ in range(RUNS))
            print(f"A request of {messages:,} messages for {api.__name__.rpartition('.')[2]}: {took:.0f} ms")


if __name__ == "__main__":
    measure_built_in_agent()
