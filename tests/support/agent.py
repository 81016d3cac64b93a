"""An ACP agent that does what a test tells it to. It shares no code with the daemon.

A prompt that is a JSON list is a script: each item names a `do_` method and its arguments. Any
other prompt runs the next script in the file `plan` or, with none left, is echoed. `agent.json`
in the working directory overrides `SETTINGS` at each start, and the agent leaves its traces there too.

The tests start it a thousand times, so it does without `pathlib` and `uuid`, which are slow to import.
"""

import fcntl
import json
import os
import queue
import signal
import sys
import threading
import time

SETTINGS = {
    "capabilities": {"loadSession": True},
    # Added to the replies that open a session.
    "opened": {},
    # By method: "hang", "exit", or an error to reply with.
    "trouble": {},
    # What `session/list` returns, two at a time.
    "listed": [],
    "replay_after_reply": False,
    "ignore_sigterm": False,
    "ignore_eof": False,
    # Once it has a prompt.
    "stop_reading": False,
    # The outcome of `_session/steering`, or "never" for no reply. With None, the agent cannot be steered.
    "steering": None,
}
OPTIONS = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "deny", "name": "Deny", "kind": "reject_once"},
]
STRAYS = {
    "child": (["sleep", "300"], {}),
    "own session": (["sleep", "300"], {"start_new_session": True}),
    "no environment": (["/bin/sleep", "300"], {"env": {}, "start_new_session": True}),
    "double fork": (["sh", "-c", "trap '' TERM; sleep 300 & echo $! >>strays"], {"start_new_session": True}),
    "orphan with no environment, in a new session": (
        ["/bin/sh", "-c", "/bin/sleep 300 & echo $! >>strays"],
        {"env": {}, "start_new_session": True},
    ),
    "orphan with no environment": (["/bin/sh", "-c", "/bin/sleep 300 & echo $! >>strays"], {"env": {}}),
}


def read(name, default):
    if not os.path.exists(name):
        return default
    with open(name) as file:
        return json.load(file)


def write(name, text, mode="w"):
    with open(name, mode) as file:
        file.write(text)


def trace(name, value):
    write(name, json.dumps(value) + "\n", "a")


def is_allowed(outcome):
    return outcome.get("optionId") == "allow"


class Steps:
    """The steps of a script that never wait. The simulation's agents, in `phantoms.py`, take them too.

    A subclass supplies `send`, and `remember` to store an update in the conversation.
    """

    #: The id of the agent's session, and that of the prompt that it has yet to answer.
    conversation = prompt = None

    def notification(self, update):
        return {"method": "session/update", "params": {"sessionId": self.conversation, "update": update}}

    def answer_prompt(self, **reply):
        prompt, self.prompt = self.prompt, None
        self.send(id=prompt, **reply)

    def request_approval(self, title, call=None, options=OPTIONS):
        self.do_tool("pending", title)
        call = {"toolCallId": "t", **(call or {})}
        params = {"sessionId": self.conversation, "toolCall": call, "options": options}
        self.send(id=0, method="session/request_permission", params=params)

    def close_call(self, outcome):
        if outcome["outcome"] == "selected":
            status = "completed" if is_allowed(outcome) else "failed"
            self.do_update({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": status})

    def do_update(self, update, remember=True):
        if remember:
            self.remember(update)
        self.send(**self.notification(update))

    def do_say(self, text, times=1, remember=True):
        content = {"type": "text", "text": text * times}
        self.do_update({"sessionUpdate": "agent_message_chunk", "content": content}, remember)

    def do_tool(self, status="in_progress", title="Run the job"):
        self.do_update({"sessionUpdate": "tool_call", "toolCallId": "t", "title": title, "status": status})

    def do_finish(self, stop_reason="end_turn", more=None):
        self.answer_prompt(result={"stopReason": stop_reason, **(more or {})})

    def do_fail(self, code, message, data=None):
        self.answer_prompt(error={"code": code, "message": message, **({"data": data} if data else {})})


class Agent(Steps):
    def __init__(self):
        self.settings, self.steering = SETTINGS | read("agent.json", {}), None
        self.cancelled = threading.Event()
        self.replies = queue.SimpleQueue()
        self.output = threading.Lock()

    def serve(self):
        if self.settings["ignore_sigterm"]:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        trace("pids", os.getpid())
        try:
            fcntl.flock(os.open(".", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            trace("twins", os.getpid())  # Another agent is alive in this directory.
        for line in sys.stdin.buffer:
            trace("heard", message := json.loads(line))
            if "method" not in message:
                self.replies.put(message)
            elif message["method"] == "session/cancel":
                self.cancelled.set()
            else:
                self.handle(message["id"], message["method"], message["params"])
        if self.settings["ignore_eof"]:
            time.sleep(300)

    def handle(self, id, method, params):
        match self.settings["trouble"].get(method), method:
            case "hang", _:
                self.do_stderr(f"stuck in {method}")
            case "exit", _:
                self.do_exit(7, f"died in {method}")
            case dict(error), _:
                self.send(id=id, error=error)
            case _, "initialize":
                meta = {"_meta": {"steering": {"supported": True}}} if self.settings["steering"] else {}
                capabilities = self.settings["capabilities"]
                self.send(id=id, result={"protocolVersion": 1, "agentCapabilities": capabilities, **meta})
            case _, "_session/steering":
                self.steering = id
                if self.settings["steering"] != "never":
                    self.do_answer_steering(self.settings["steering"])
            case _, "session/list":
                start, listed = int(params.get("cursor") or 0), self.settings["listed"]
                more = {"nextCursor": str(start + 2)} if listed[start + 2 :] else {}
                self.send(id=id, result={"sessions": listed[start : start + 2], **more})
            case _, "session/new":
                self.conversation = f"conversation-{os.urandom(16).hex()}"
                write(self.conversation, "")
                self.send(id=id, result={"sessionId": self.conversation, **self.settings["opened"]})
            case _, "session/load" | "session/resume":
                self.conversation = params["sessionId"]
                late = self.settings["replay_after_reply"]
                replay = [self.notification(update) for update in self.history() if method == "session/load"]
                reply = {"id": id, "result": self.settings["opened"]}
                self.do_write("".join(map(self.line, [reply, *replay] if late else [*replay, reply])))
            case _, "session/prompt":
                self.cancelled.clear()
                self.prompt = id
                threading.Thread(
                    target=self.turn, args=[params["prompt"][-1].get("text", "")], daemon=True
                ).start()
                if self.settings["stop_reading"]:
                    self.do_hang()
            case _:
                self.send(id=id, result={})

    def turn(self, text):
        prompt = self.prompt
        self.do_update({"sessionUpdate": "user_message_chunk", "content": {"type": "text", "text": text}})
        for name, *arguments in json.loads(text) if text.startswith("[") else self.planned(text):
            getattr(self, f"do_{name}")(*arguments)
        if self.prompt == prompt:
            self.do_finish("cancelled" if self.cancelled.is_set() else "end_turn")

    def planned(self, text):
        if scripts := read("plan", []):
            write("plan", json.dumps(scripts[1:]))
        return scripts[0] if scripts else [["say", f"<{text}>"]]

    def line(self, message):
        return json.dumps({"jsonrpc": "2.0", **message}) + "\n"

    def send(self, **message):
        self.do_write(self.line(message))

    def remember(self, update):
        trace(self.conversation, update)

    def history(self):
        with open(self.conversation) as file:
            return [json.loads(line) for line in file]

    def do_write(self, text, times=1):
        with self.output:
            sys.stdout.buffer.write(text.encode(errors="surrogateescape") * times)
            sys.stdout.buffer.flush()

    def do_stderr(self, text, times=1):
        print(text * times, file=sys.stderr, flush=True)

    def do_count(self, total, pause=0):
        for number in range(total):
            self.do_say(f"{number},", remember=False)
            if pause:
                time.sleep(pause)

    def do_recall(self):
        self.do_say(str(sum(update["sessionUpdate"] == "user_message_chunk" for update in self.history())))

    def do_env(self, *names):
        self.do_say(json.dumps([os.environ.get(name) for name in names]))

    def do_ask(self, title="Run the job", *request):
        """Ask for approval, and cause one side effect if it is given."""
        self.request_approval(title, *request)
        if is_allowed(outcome := self.replies.get()["result"]["outcome"]):
            trace("effects", title)
        self.close_call(outcome)

    def do_file(self, name, text):
        write(name, text)
        diff = {"type": "diff", "path": name, "newText": text}
        call = {"toolCallId": name, "title": f"Write {name}", "status": "completed", "content": [diff]}
        self.do_update({"sessionUpdate": "tool_call", **call})

    def do_stray(self, *kinds):
        import subprocess

        for kind in kinds:
            argv, options = STRAYS[kind]
            child = subprocess.Popen(argv, stdin=subprocess.DEVNULL, **options)
            if argv[0].endswith("sh"):
                child.wait()
            else:
                trace("strays", child.pid)

    def do_shell(self, line):
        import subprocess

        options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "text": True}
        self.do_say(subprocess.check_output(line, shell=True, **options))

    def do_answer_steering(self, outcome):
        self.send(id=self.steering, result={"outcome": outcome})

    def do_await_cancel(self):
        self.cancelled.wait()

    def do_await_file(self, name):
        while not os.path.exists(name) and not self.cancelled.wait(0.01):
            pass

    def do_sleep(self, seconds):
        time.sleep(seconds)

    def do_babble(self, prefix):
        for number in range(3000):
            self.do_say(f"{prefix}.b{number},")
            time.sleep(0.02)

    def do_hang(self):
        time.sleep(300)

    def do_close_stdout(self):
        os.close(1)

    def do_exit(self, status, last_words=""):
        self.do_stderr(last_words)
        os._exit(status)


if __name__ == "__main__":
    Agent().serve()
