"""Times every command and `/rpc` method, on a small home and on a large one. The worst come first.

The small home has one session, of two turns, in a repository of 20 files. The large home has 200 worktrees of
a repository of 200 files. There, the "long" session has 500 turns, and the "wide" one has a repository of
50,000 files. Name some of those three to time only them, and add `--quick` for one round in place of three.
"""

import sys
import time
from collections import defaultdict
from itertools import chain
from statistics import median

from bench.isolation import run
from bench.scale import daemon
from support.daemon import prompt, until
from support.worktrees import git
from turnkeeper.daemon.cli import main as commands
from turnkeeper.protocol.methods import METHODS

WORKTREES, TURNS = 200, 500
ROUNDS = 1 if "--quick" in sys.argv else 3


def repository(rig, files):
    root = rig.folder / f"repository{files}"
    for number in range(files):
        (folder := root / f"folder{number // 20}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{number % 20}").write_text(str(number % 100))
    for words in ("init -qb main", "config gc.auto 0", "add .", "commit -qm First"):
        git(root, *words.split())
    for name, value in (("user.name", "Test"), ("user.email", "test@example.com")):
        git(root, "config", name, value)
    return root


class Subject:
    """A session in a worktree, and the times of what is done to it."""

    def __init__(self, rig, root, name, turns):
        self.rig, self.root, self.line, self.times = rig, root, rig.connect(), defaultdict(list)
        self.place = {"provider": "bench", "cwd": str(root)}
        self.id = self.line.call("session.create", **self.place, worktree={"name": name})["sessionId"]
        for _ in range(turns):
            run(self.line, self.id, "edit")

    def call(self, method, /, **params):
        began = time.monotonic()
        result = self.line.call(method, **params)
        self.times[method].append(time.monotonic() - began)
        return result

    def own(self, method, /, **params):
        return self.call(method, sessionId=self.id, **params)

    def command(self, name, *arguments, expected=(0,)):
        began = time.monotonic()
        result = self.rig.daemon.cli(*name.split(), *map(str, arguments), cwd=self.root, timeout=300)
        self.times[f"turnkeeper {name}"].append(time.monotonic() - began)
        if self.times[f"turnkeeper {name}"][-1] > 5:  # No ping was answered meanwhile.
            self.line = self.rig.connect()
        assert result.returncode in expected, (name, result.stdout, result.stderr)
        return result.stdout.strip()

    def waiting(self, word, kind):
        """Start a turn that waits for a person. Returns the turn, and the approval or question."""
        turn = self.line.call("turn.start", sessionId=self.id, prompt=prompt(word))
        return turn, until(lambda: self.line.call("session.get", sessionId=self.id)[kind])[0]

    def finish(self, turn):
        self.line.call("turn.wait", sessionId=self.id, **turn)


def reading(it):
    for name in ("get", "diff", "changes", "checkpoints", "history", "processes", "stderr", "environment"):
        it.own(f"session.{name}")
    for method in ("session.list", "session.count", "provider.list", "daemon.info", "daemon.disk"):
        it.call(method)
    it.own("session.event", seq=1)
    it.own("session.prepareCommand", argv=["true"])
    it.call("session.unlanded", sessionIds=[it.id])
    it.call("session.search", query="edited")
    it.call("rule.test", command="make test", cwd=str(it.root))
    for name in ("inspect", "logs", "export", "diff", "diff --stat", "checkpoints", "set", "wait"):
        it.command(name, it.id)
    for name in ("ls", "ls --json", "approvals", "providers", "top", "--help", "config check", "token"):
        it.command(name)
    it.command("search", "edited")
    it.command("exec", it.id, "--", "true")
    it.command("rules test", "make test")
    it.command("completion", "bash")
    it.command("doctor", expected=(0, 1))


def turns(it):
    turn = it.own("turn.start", prompt=prompt("edit"))
    for method in ("turn.wait", "turn.prompt"):
        it.own(method, **turn)
    it.own("job.start", prompt=prompt("edit"), until="true")
    it.own("job.wait")
    it.command("send", it.id, "edit")
    for stop in (lambda: it.own("turn.cancel"), lambda: it.command("cancel", it.id)):
        turn = it.line.call("turn.start", sessionId=it.id, prompt=prompt("paced 1000 50"))
        stop()
        it.finish(turn)
    it.line.call("job.start", sessionId=it.id, prompt=prompt("paced 1000 50"), until="true")
    it.own("job.cancel")
    it.line.call("job.wait", sessionId=it.id)


def answering(it):
    turn, approval = it.waiting("ask", "approvals")
    it.own("rule.save", approvalId=approval["approvalId"])
    it.line.call("turn.cancel", sessionId=it.id)
    it.finish(turn)
    turn, approval = it.waiting("ask", "approvals")
    it.own("approval.answer", approvalId=approval["approvalId"], optionId="allow_once")
    it.finish(turn)
    turn, question = it.waiting("question", "questions")
    it.own("question.answer", questionId=question["questionId"], content={"name": "Ada"})
    it.finish(turn)
    for word, kind, name, *rest in [
        ("ask", "approvals", "approve"),
        ("ask", "approvals", "deny"),
        ("question", "questions", "answer", "name=Ada"),
    ]:
        turn, _ = it.waiting(word, kind)
        it.command(name, it.id, *rest)
        it.finish(turn)


def changing(it):
    run(it.line, it.id, "edit")
    for name in ("undo", "redo"):
        it.own(f"session.{name}")
    for name in ("undo", "redo", "land"):
        it.command(name, it.id)
    run(it.line, it.id, "edit")
    it.own("session.land")
    run(it.line, it.id, "edit")


def managing(it):
    it.own("session.rename", title="The subject")
    it.command("rename", it.id, "A subject")
    it.own("session.configure", approve="ask")
    it.own("session.setEnvironment", setEnv={"NAME": "value"})
    it.own("session.handOver", provider="bench")
    it.own("session.suspend")
    it.command("suspend", it.id)
    made = it.call("session.create", **it.place, worktree={"name": f"made{time.time_ns()}"})["sessionId"]
    it.call("session.archive", sessionId=made)
    it.call("session.unarchive", sessionId=made)
    it.call("session.delete", sessionId=made)
    it.line.call("session.delete", sessionId=it.own("session.fork")["sessionId"], force=True)
    it.line.call("session.delete", sessionId=it.command("fork", it.id), force=True)
    made = it.command("run --detach", "--provider", "bench", "--worktree", f"ran{time.time_ns()}", "echo")
    it.rig.daemon.cli("wait", made)
    it.command("archive", made)
    it.command("unarchive", made)
    it.command("rm", made)
    it.call("session.prune", olderThan=0, dryRun=True)
    it.command("prune --dry-run", "--older-than", "0")


def controlling(it):
    it.call("console.render", markdown="# A heading\n\nSome *text*.")
    for method in ("console.link", "console.list", "daemon.reload"):
        it.call(method)
    it.call("console.revoke", all=True)
    it.call("request.cancel", requestId=0)
    it.call("daemon.backup", path=str(it.rig.folder / "backup.db"))
    it.command("backup", it.rig.folder / "backup.db")
    for name in ("status", "reload", "start"):
        it.command(f"daemon {name}")
    it.own("session.subscribe", after=it.line.call("session.get", sessionId=it.id)["lastSeq"])
    it.own("session.unsubscribe")
    it.call("session.watch")
    it.command("web", "--print")
    it.command("token --rotate")
    for name in ("restart", "stop"):
        it.command(f"daemon {name}")
    it.rig.start()
    it.line = it.rig.connect()


def measure(subject):
    for steps in [reading, turns, answering, changing, managing, controlling] * ROUNDS:
        steps(subject)
    return {name: 1000 * median(times) for name, times in subject.times.items()}


def small():
    with daemon() as rig:
        yield "small", measure(Subject(rig, repository(rig, 20), "small", 2))


def large(names):
    with daemon() as rig:
        root = repository(rig, 200)
        for number in range(WORKTREES):
            (one := Subject(rig, root, f"other{number}", turns=number % 2)).own("session.suspend")
            one.line.websocket.close()
        if "long" in names:
            yield "long", measure(Subject(rig, root, "long", TURNS))
        if "wide" in names:
            yield "wide", measure(Subject(rig, repository(rig, 50_000), "wide", 2))
        began = time.monotonic()
        count = rig.connect().call("session.prune", olderThan=0)["prunedCount"]
        print(f"Pruned {count} of the worktrees in {time.monotonic() - began:.1f} s")


def report(columns):
    rows = sorted(next(iter(columns.values())), key=lambda row: -max(one[row] for one in columns.values()))
    print(f"{'Milliseconds':32}" + "".join(f"{name:>10}" for name in columns))
    for row in rows:
        print(f"{row:32}" + "".join(f"{column[row]:10.1f}" for column in columns.values()))
    timed = {row.split()[1] if " " in row else row for row in rows}
    print(
        "Not timed:",
        ", ".join(name for name in [*METHODS, *commands.list_commands(None)] if name not in timed),
    )


if __name__ == "__main__":
    wanted = {"small", "long", "wide"}.intersection(sys.argv) or {"small", "long", "wide"}
    columns = {}
    for name, column in chain(
        small() if "small" in wanted else (), large(wanted) if wanted - {"small"} else ()
    ):
        columns[name] = column
        report(columns)  # The next column may take minutes.
