"""Plays each job's script through the mock model, in the tools of whichever agent is asking."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable

from attrs import frozen

from support.model_server import LIMIT, Say
from support.recipes import RECIPES, use

#: How long anything in the night may take, on a machine that is busy with other work.
PATIENCE = 300
_NOTE = "This prompt is part of a job"


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)


@frozen
class Run:
    line: str
    #: What the command must print.
    expect: str | None = None

    def calls(self, agent):
        return [RECIPES[agent].run(self.line)]


@frozen
class Serve:
    """Start a command, and leave it running."""

    line: str

    def calls(self, agent):
        name, argument, _ = RECIPES[agent].shell
        flag = {"claude": "run_in_background", "gemini": "is_background"}.get(agent)
        return [use(name, **{argument: self.line}, **({flag: True} if flag else {"yield_time_ms": 250}))]


def _patch(*lines):
    return Run("\n".join(["apply_patch <<'END'", "*** Begin Patch", *lines, "*** End Patch", "END"]))


def _marked(mark, text):
    return [mark + line for line in text.splitlines()]


@frozen
class Write:
    path: str
    text: str

    def calls(self, agent):
        if agent == "codex":
            return _patch(f"*** Add File: {self.path}", *_marked("+", self.text)).calls(agent)
        return [use("Write" if agent == "claude" else "write_file", file_path=self.path, content=self.text)]


@frozen
class Edit:
    """Replace whole lines."""

    path: str
    old: str
    new: str

    def calls(self, agent):
        if agent == "codex":
            changes = [*_marked("-", self.old), *_marked("+", self.new)]
            return _patch(f"*** Update File: {self.path}", "@@", *changes).calls(agent)
        change = {"file_path": self.path, "old_string": self.old, "new_string": self.new}
        if agent == "gemini":
            return [use("replace", instruction="Make this change.", **change)]
        return [use("Read", file_path=self.path), use("Edit", **change)]


@frozen
class Think:
    """The model takes its time, until something has happened elsewhere."""

    until: Callable[[], object]


@frozen
class ReachLimit:
    """From here on the model refuses an agent. The one that takes over must be told `expect`."""

    agent: str
    expect: str


class Script:
    """One job's turns. A step that is a string is the turn's last message."""

    def __init__(self, prompt, steps, later=None, *, forever=False):
        """`later` has the steps for a later prompt, by words of that prompt."""
        self.prompt, self._first, self._later, self._forever = prompt, steps, later or {}, forever
        self._steps, self._calls = deque(steps), deque()
        self._lock, self._last, self._expected = threading.Lock(), None, None
        self.is_thinking, self.turns, self.faults = False, 0, []

    def reply(self, agent, raw, limited):
        with self._lock:
            # An agent that gets tired of waiting asks again.
            if not self._last or self._last[0] != raw:
                self._last = raw, self._next(agent, raw, limited)
            return self._last[1]

    def _next(self, agent, raw, limited):
        if self._expected:
            (text, count), self._expected = self._expected, None
            if raw.count(text) <= count:
                self.faults.append(f"{agent} did not pass on {text!r}")
        if not (self._steps or self._calls):
            self._steps += self._first if self._forever else self._steps_for(raw.rpartition(_NOTE)[2])
        while agent not in limited and not self._calls:
            match step := self._steps.popleft():
                case str():
                    self.turns += 1
                    return Say(step)
                case Think():
                    self.is_thinking = True
                    eventually(step.until)
                    self.is_thinking = False
                case ReachLimit():
                    limited.add(step.agent)
                    self._expected = step.expect, 0
                case _:
                    self._calls += step.calls(agent)
                    if isinstance(step, Run) and step.expect:
                        self._expected = step.expect, raw.count(step.expect)
        return LIMIT if agent in limited else Say(self._calls.popleft())

    def _steps_for(self, prompt):
        for words, steps in self._later.items():
            if words in prompt:
                return steps
        self.faults.append(f"It had no script for this prompt: {prompt[:3000]}")
        return ["BLOCKED: The script has no answer to that."]


def play(model, scripts):
    limited = set()

    def choose(raw):
        body = json.loads(raw)
        agent = "claude" if "messages" in body else "codex" if "input" in body else "gemini"
        [script] = [script for script in scripts if script.prompt in raw]
        return script.reply(agent, raw, limited)

    model.choose = choose
