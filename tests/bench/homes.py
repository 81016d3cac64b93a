"""The homes in which `interfaces.py` times everything. Opening one builds only what it lacks."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import copy

from bench.rigs import AGENT, Line
from support.daemon import Daemon, prompt, until
from support.worktrees import git
from turnkeeper.protocol.home import Home
from turnkeeper.protocol.websocket import WebSocket

#: By the subject's name: its home, the files of its repository, and its turns.
SUBJECTS = {"small": ("small", 20, 2), "long": ("large", 200, 500), "wide": ("large", 50_000, 2)}
#: By home: how many other worktrees it has, and of a repository of how many files.
CROWDS = {"small": (2, 20), "large": (200, 200)}


class Subject:
    """A session in a worktree, in a home whose daemon is running."""

    def __init__(self, daemon, name):
        self.daemon, self.name, self.folder = daemon, name, daemon.folder
        self.root = self.repository(SUBJECTS[name][1])
        self.place = {"provider": "bench", "cwd": str(self.root)}
        self.start()

    def start(self):
        self.cli("daemon", "start")
        self.connect()

    def connect(self):
        """The Unix socket has no heartbeat, which would end a connection that waits out a slow command."""
        self.line = Line.over(WebSocket.local("/rpc", Home.at(self.daemon.home)))

    def cli(self, *words, expected=(0,), **options):
        result = self.daemon.cli(*map(str, words), cwd=self.root, timeout=600, **options)
        assert result.returncode in expected, (words, result.stdout, result.stderr)
        return result.stdout.strip()

    def call(self, method, id=None, /, **params):
        return self.line.call(method, sessionId=id or self.id, **params)

    def begin(self, text, id=None):
        return self.call("turn.start", id, prompt=prompt(text))

    def run(self, text, id=None):
        self.call("turn.wait", id, **self.begin(text, id))

    def waiting(self, text, kind):
        """Start a turn, and return the approval or question at which it waits."""
        self.begin(text)
        return until(lambda: self.call("session.get")[kind])[0]

    def settle(self):
        """End whatever a row has left running."""
        session = self.call("session.get")
        if session.get("job"):
            self.call("job.cancel")
        if session["turn"]:
            self.call("turn.cancel")

    def create(self, **params):
        return self.line.call("session.create", **self.place | params)["sessionId"]

    def named(self, name):
        found = self.line.call("session.list", name=name, archived=True)["sessions"]
        return found[0]["sessionId"] if found else None

    def repository(self, files):
        if not (root := self.folder / f"repository{files}").exists():
            draft = self.folder / "draft"
            for number in range(files):
                (folder := draft / f"folder{number // 20}").mkdir(parents=True, exist_ok=True)
                (folder / f"file{number % 20}").write_text(f"{number}\n")
            identity = "config user.name Test", "config user.email test@example.com"
            for words in ("init -qb main", *identity, "add .", "-c gc.auto=0 commit -qm First", "gc -q"):
                git(draft, *words.split())
            draft.rename(root)
        return root

    def build_crowd(self):
        """Each has had one turn. None holds unlanded work, so `prune` deletes them all."""
        count, files = CROWDS[SUBJECTS[self.name][0]]
        self.crowded = self.repository(files)
        missing = [name for number in range(count) if not self.named(name := f"other{number}")]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._add_to_crowd, missing))

    def _add_to_crowd(self, name):
        (own := copy(self)).connect()
        own.run("echo", id := own.create(cwd=str(self.crowded), worktree={"name": name}))
        own.call("session.suspend", id)
        own.line.websocket.close()

    def build(self):
        self.id = self.named(self.name) or self.create(worktree={"name": self.name})
        self.settle()
        turns = sum(
            one["name"].startswith("before") for one in self.call("session.checkpoints")["checkpoints"]
        )
        for _ in range(SUBJECTS[self.name][2] - turns):
            self.run("edit")

    def remove_leftovers(self):
        for session in self.line.call("session.list", archived=True, limit=1000)["sessions"]:
            if not (session["worktree"] or {}).get("name", "").startswith(("other", *SUBJECTS)):
                self.call("session.delete", session["sessionId"], force=True)


def new_name():
    return f"made{time.time_ns()}"


@contextmanager
def opened(folder, name):
    daemon = Daemon(folder / SUBJECTS[name][0], f"[providers.bench]\ncommand = {json.dumps(AGENT)}")
    # `service` and `doctor` must not reach the user's own systemd.
    (programs := daemon.folder / "bin").mkdir(exist_ok=True)
    for program in ("systemctl", "loginctl"):
        (programs / program).write_text("#!/bin/sh\nexit 1\n")
        (programs / program).chmod(0o755)
    daemon.env["PATH"] = f"{programs}:{daemon.env['PATH']}"
    try:
        yield Subject(daemon, name)
    finally:
        daemon.cli("daemon", "stop")
