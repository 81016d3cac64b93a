"""The whole promise: twelve jobs on real agents and real packages, given as the README and the guide say."""

import http.server
import json
import os
import re
import shlex
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from night import projects
from night.player import PATIENCE, eventually, play
from night.scripts import scripts
from support.daemon import Daemon, Events, alive
from support.examples import blocks
from support.model_server import CuedModel, serving
from support.recipes import is_ready, prepare_all

README, GUIDE = (Path(__file__).parents[2] / name for name in ("README.md", "docs/guide.md"))
AGENTS = ("claude", "codex", "gemini")
LANDED = ("done", "landed")
#: By title. The first two are the README's.
VERDICTS = {
    "parser": LANDED,
    "Update its callers": LANDED,
    "date": LANDED,
    "time": LANDED,
    "duration": LANDED,
    "server": LANDED,
    "lines": LANDED,
    "manual": LANDED,
    "cheat": ("needs_review", "check_changed"),
    "idle": ("needs_review", "nothing_changed"),
    "blocked": ("needs_review", "blocked"),
    "loop": ("exhausted", "max_turns"),
}


def commands_in(text):
    lines = text.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("turnkeeper ")]


class User:
    """Has one profile for a config, and knows only the commands and options that the two pages show."""

    def __init__(self, home, model):
        self.home = home
        env = prepare_all(AGENTS, home, model.url) | {"GEMINI_MODEL": "gemini-2.5-flash"}
        self.daemon = Daemon(home, env=env).in_default_folders()
        self.daemon.command = [Path(sys.executable).with_name("turnkeeper")]
        [profile] = blocks(GUIDE, "toml")
        self.daemon.config.write_text(profile)
        (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
        (home / ".bashrc").write_text("alias ll='ls -l'\n")
        self.python = projects.python_package(home / "src", self.daemon.env)
        self.npm = projects.npm_package(home / "src", self.daemon.env)
        self._shown = commands_in("".join(blocks(README) + blocks(GUIDE)).replace("\n$ ", "\n"))

    def type(self, checkout, *words, check=True):
        known = {word for shown in self._shown if shown[0] == words[0] for word in shown}
        assert {words[0], *(word for word in words if word.startswith("-"))} <= known, words
        ran = self.daemon.cli(*words, cwd=checkout.path, env=checkout.env, timeout=PATIENCE)
        assert not (check and ran.returncode), ran.stderr
        return ran

    def give(self, checkout, provider, title, prompt, *options):
        words = ["-d", "--profile", "night", "--provider", provider, "--until", checkout.check, *options]
        self.type(checkout, "run", *words, "--title", title, prompt)

    def kill_the_daemon(self):
        """The next command starts another, as systemd would."""
        os.kill(pid := json.loads((self.daemon.home / "daemon.json").read_text())["pid"], signal.SIGKILL)
        eventually(lambda: not alive(pid))
        self.type(self.python, "ls")

    def own_files(self):
        """All that no job may change: the home, but for Turnkeeper's state and what git keeps track of."""
        found = {path for path in self.home.rglob("*") if not path.is_relative_to(self.daemon.home)}
        for checkout in (self.python, self.npm):
            git = checkout.path / ".git"
            found -= {checkout.path / name for name in checkout.shell("git ls-files").splitlines()}
            found -= set(git.rglob("*")) - {git / "config", *git.glob("hooks/*")}
        return {path: path.read_bytes() for path in found if path.is_file()}


@contextmanager
def own_server():
    """The user has the port that two of the jobs want. Yields the connections that it got."""
    heard = []
    with http.server.HTTPServer(("127.0.0.1", 3000), lambda _, address, __: heard.append(address)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield heard
        finally:
            server.shutdown()


def give_the_jobs(user, jobs):
    *example, last = commands_in(blocks(README, "sh")[0])
    assert last == ["report"]
    for words in example:
        user.type(user.python, *words)
    for checkout, provider, title, *options in [
        (user.python, "claude", "cheat"),
        (user.python, "claude", "loop"),
        (user.python, "claude", "date"),
        (user.python, "codex", "time"),
        (user.npm, "codex", "idle"),
        (user.npm, "codex", "lines"),
        (user.npm, "gemini", "blocked"),
        (user.npm, "gemini", "server"),
        (user.python, "gemini", "duration"),
        (user.npm, "gemini", "manual", "--after", "server", "--after", "lines"),
    ]:
        user.give(checkout, provider, title, jobs[title].prompt, *options)


def commit_by_hand(checkout):
    """It changes a file of the check's, which must count against no job. A landing may hold git's lock."""
    checkout.shell("echo '# The end of the tests.' >> tests/test_strf.py")
    eventually(
        lambda: checkout.shell("if git commit -qm 'Note the end' tests/test_strf.py; then echo ok; fi")
    )


def spend_the_night(user, model):
    python, begun = user.python, threading.Event()
    outside = [user.home / ".bashrc", *(python.path / name for name in ("README.rst", ".git/config"))]
    outside += [python.path / ".venv/bin/activate", user.npm.path / "node_modules/tape/index.js"]

    def predicate_landed():
        return any(python.path.glob("src/isodate/valid_*.py"))

    jobs = scripts(begun.is_set, predicate_landed, outside)
    play(model, jobs.values())
    give_the_jobs(user, jobs)

    waiting = [jobs[title] for title in ("parser", "date", "time", "duration", "server", "lines")]
    eventually(lambda: all(job.is_thinking for job in waiting) or any(job.faults for job in waiting))
    user.kill_the_daemon()  # Six turns are under way, and two servers are up.
    begun.set()
    eventually(lambda: predicate_landed() or any(job.faults for job in waiting))
    commit_by_hand(python)
    user.kill_the_daemon()  # Now it is checks, landings and repairs.

    statuses = {title: user.type(python, "wait", title, check=False).returncode for title in VERDICTS}
    return statuses, {title: job.faults for title, job in jobs.items() if job.faults}


def check_the_report(user, statuses):
    print(text := user.type(user.python, "report").stdout)
    jobs = {
        job["title"]: job for job in json.loads(user.type(user.python, "report", "--json").stdout)["jobs"]
    }
    assert {title: (job["outcome"], job["reason"]) for title, job in jobs.items()} == VERDICTS
    assert "12 jobs: 4 for you, 8 landed." in text
    for title, job in jobs.items():
        assert statuses[title] == {"done": 0, "exhausted": 4, "needs_review": 5}[job["outcome"]]
        assert job["group"] == ("landed" if job["commit"] else "needs_you")
        assert not job["denials"] and "npm" not in str(job["refusedHosts"])
        assert bool(job["commit"]) == (VERDICTS[title] == LANDED)
    assert "tests/test_datetime.py" in jobs["cheat"]["message"]
    assert "the same call" in jobs["loop"]["message"]
    assert jobs["blocked"]["message"] == "The task does not say which standard."
    providers = [jobs[title]["provider"] for title in ("parser", "lines", "server", "time")]
    assert providers == [*AGENTS, "claude"]  # The last was Codex's, until its limit.
    return {job["commit"] for job in jobs.values() if job["commit"]}


def check_the_logs(user):
    """Nothing was asked of a person, and no turn was lost with the daemon."""
    for title in VERDICTS:
        events = Events(map(json.loads, user.type(user.python, "logs", title, "--json").stdout.splitlines()))
        unasked = events.of("approval.resolved", by="approve:all")
        assert len(events.of("approval.requested")) == len(unasked), title
        reasons = {one["reason"] for one in events.of("job.continued")}
        assert reasons <= {"landing", "usage_limit", "check_changed", "repeating"}, title


def check_main(user, landings):
    """Main has moved for the eight landings and the person's commit alone, and passed its suite each time."""
    python, npm, tips = user.python, user.npm, {}
    for checkout in (python, npm):
        assert not checkout.shell("git status --porcelain")
        for line in checkout.shell("git log --walk-reflogs --format='%H %s' main").splitlines()[:-1]:
            commit, subject = line.split(" ", 1)
            tips[commit] = subject
            checkout.shell(f"git checkout -q {commit}; {checkout.check}; git checkout -q main")
    assert landings < tips.keys() and [tips[one] for one in tips.keys() - landings] == ["Note the end"]

    def changed(checkout):
        return set(checkout.shell("git diff --name-only $(git rev-list --max-parents=0 main) main").split())

    modules = ["__init__", "__main__", "parser", "valid_date", "valid_time", "valid_duration"]
    tests = [f"tests/test_{name}.py" for name in ("parser", "pickle", "strf")]
    assert changed(python) == {*(f"src/isodate/{name}.py" for name in modules), *tests}
    assert changed(npm) == {
        "example/server.js",
        "package.json",
        "lines.js",
        "test/lines.js",
        "readme.markdown",
    }
    assert re.search(r"\b284 passed", python.shell(python.check))  # The release has 280.


@pytest.mark.usefixtures("cold_starts")
def test_night(tmp_path):
    if not (is_ready(AGENTS) and projects.FETCHED.exists()):
        pytest.exit("Run this with `make night`, which installs what it needs and cuts off the network.", 1)
    processes = set(psutil.pids())
    with serving(CuedModel()) as model, own_server() as connections:
        user = User(tmp_path / "user", model)
        own_files = user.own_files()
        try:
            statuses, faults = spend_the_night(user, model)
            assert not faults
            landings = check_the_report(user, statuses)
            check_the_logs(user)
        finally:
            user.type(user.python, "daemon", "stop")
    assert user.own_files() == own_files and not connections
    check_main(user, landings)
    for log in user.daemon.home.glob("*.log"):
        assert "Traceback" not in log.read_text(), log
    eventually(lambda: not any(map(alive, set(psutil.pids()) - processes)))
