"""A process that began before an upgrade starts these modules by name, with the arguments that it knows."""

import json
import resource
import secrets
import subprocess
import sys
from contextlib import ExitStack

import psutil

from support.daemon import PATIENCE, alive
from support.webhook import webhook


def run(folder, module, *arguments, input="", **env):
    argv = [sys.executable, "-P", "-m", f"turnkeeper.{module}", *map(str, arguments)]
    options = {"cwd": folder, "env": {"HOME": str(folder), **env}, "timeout": PATIENCE}
    return subprocess.run(argv, input=input, text=True, stdout=subprocess.PIPE, check=True, **options).stdout


def test_sweeper_kills_the_trees_of_one_run(tmp_path):
    # Real marks start at 2**61, and no daemon has this variable, so only this test's processes can match.
    variable, mark = f"TURNKEEPER_TREE_{secrets.token_hex(8).upper()}", 2**60 + secrets.randbits(48)
    with ExitStack() as stack:

        def start(*argv, **env):
            process = subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, start_new_session=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def start_with_mark(number):
            process = start("/bin/sleep", "300")
            psutil.Process(process.pid).rlimit(psutil.RLIMIT_LOCKS, (number, resource.RLIM_INFINITY))
            return process.pid

        by_variable = start("/bin/sleep", "300", **{variable: "run:session:1"}).pid
        other_run = start("/bin/sleep", "300", **{variable: "later:session:1"}).pid
        by_mark, past_the_marks = start_with_mark(mark), start_with_mark(mark + 2)
        leader = start("/bin/sh", "-c", "/bin/sleep 300 & echo $!")
        orphan = psutil.Process(int(leader.stdout.readline()))
        stack.callback(lambda: alive(orphan.pid) and orphan.kill())
        leader.wait()

        run(tmp_path, "providers.process.sweeper", variable, "run:.+", mark, mark + 2, 0.2, leader.pid)
        everyone = by_variable, by_mark, orphan.pid, other_run, past_the_marks
        assert list(filter(alive, everyone)) == [other_run, past_the_marks]


def test_webhook_posts_its_input(tmp_path):
    with webhook() as server:
        target = json.dumps([f"{server.url}/hook", {"Title": "Old"}])
        run(tmp_path, "daemon.unattended.webhook", "TARGET", input="A turn ended.", TARGET=target)
    ((path, headers, body),) = server.requests
    assert (path, headers["title"], body) == ("/hook", "Old", "A turn ended.")


def test_walker_searches(tmp_path):
    (tmp_path / "a.txt").write_text("one\nTwo\n")
    job = {"cwd": str(tmp_path), "root": str(tmp_path), "glob": "**/*", "regex": "two", "ignore_case": True}
    assert run(tmp_path, "providers.model.tools.walker", json.dumps(job)) == "a.txt:2:Two"


def test_markdown_worker_renders_a_line(tmp_path):
    assert json.loads(run(tmp_path, "daemon.server.web.markup", input='"*a*"\n')) == "<p><em>a</em></p>\n"


def open_session(folder, module, **env):
    """The agent's reply to `session/new`."""
    argv = [sys.executable, "-P", "-m", f"turnkeeper.{module}"]
    env |= {"HOME": str(folder), "TURNKEEPER_SESSION_FOLDER": str(folder / "session")}
    calls = {"initialize": {"protocolVersion": 1}, "session/new": {"cwd": str(folder), "mcpServers": []}}
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as agent:
        for id, (method, params) in enumerate(calls.items()):
            request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            print(json.dumps(request), file=agent.stdin, flush=True)
            reply = next(message for message in map(json.loads, agent.stdout) if message.get("id") == id)
    return reply["result"]


def test_demo_agent_opens_a_session(tmp_path):
    opened = open_session(tmp_path, "providers.demo.agent")
    assert (tmp_path / "session" / opened["sessionId"]).exists()


def test_built_in_agent_opens_a_session(tmp_path):
    settings = {
        "api": "openai",
        "baseUrl": "http://127.0.0.1:1/v1",  # Opening a session sends nothing.
        "model": "old",
        "apiKeyEnv": "",
        "contextWindow": 128_000,
        "maxTokens": 0,
        "thinking": False,
        "thinkingBudget": 0,
        "reasoningEffort": "",
        "maxSteps": 200,
        "maxRetries": 5,
        "stallTimeout": 300.0,
        "toolTimeout": 120.0,
    }
    opened = open_session(tmp_path, "providers.model.agent", TURNKEEPER_MODEL_SETTINGS=json.dumps(settings))
    assert {option["id"]: option["currentValue"] for option in opened["configOptions"]}["model"] == "old"
