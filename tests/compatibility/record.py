"""Records a release in `recorded/VERSION`: a home that its daemon died in, and what its docs showed.

The arguments are the Python of an install of that release, and its `docs` folder.
Tests find each session by its title.
"""

import json
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from unittest import mock

from compatibility import releases

from support.daemon import COMMAND, Daemon, Session, prompt, until
from support.delegating import end_turn, parent_in_turn
from support.examples import blocks
from support.jobs import limit
from support.model_server import KEY, Error, Say, StrictModel, call, serving, think
from support.webhook import webhook

OPTIONS = {
    "modes": {"currentModeId": "ask", "availableModes": [{"id": "ask"}, {"id": "plan"}]},
    "models": {"currentModelId": "small", "availableModels": [{"modelId": "small"}, {"modelId": "large"}]},
}
MCP_SERVERS = [
    {"name": "calc", "command": "calc", "args": ["--stdio"], "env": [{"name": "TOKEN", "value": "dummy"}]}
]
#: Two usage limits end at these times. The tests move the first to their own present.
RESET, FAR_RESET = 4102444801, 4133980800
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}


class Recording:
    def __init__(self, daemon, model):
        self.daemon, self.model = daemon, model
        self.client = daemon.connect()
        #: The calls that had a key, and the approvals and questions that were answered.
        self.repeatable = []
        #: The calls that change nothing, and whose answers must stay the same.
        self.reads = []
        self.repository = releases.make_repository(daemon.folder)

    def read(self, session, method, **params):
        params["sessionId"] = session.id
        self.reads.append({"method": method, "params": params, "result": self.client.call(method, **params)})

    def call(self, method, **params):
        result = self.client.call(method, **params)
        self.repeatable.append({"method": method, "params": params, "result": result})
        return result

    def allow(self, session, turn):
        request = session.wait("approval.requested", turnId=turn)
        self.call("approval.answer", sessionId=session.id, approvalId=request["approvalId"], optionId="allow")

    def completed(self):
        project = self.daemon.project(opened=OPTIONS)
        chosen = {"config": {"mode": "plan"}, "approve": "reads", "mcpServers": MCP_SERVERS}
        session = self.daemon.session(project, title="completed", **chosen)
        session.call("session.configure", config={"model": "large"})
        updates = [
            {"sessionUpdate": "plan", "entries": [{"content": "Go", "priority": "low", "status": "pending"}]},
            {"sessionUpdate": "usage_update", "used": 3, "size": 9},
            {"sessionUpdate": "session_info_update", "title": "The agent's title"},
            {"sessionUpdate": "available_commands_update", "availableCommands": [{"name": "review"}]},
            {"sessionUpdate": "from_the_future"},
        ]
        session.run(["say", "Café ☕"], ["file", "a.txt", "one\n"], *(["update", one] for one in updates))
        turn = self.call("turn.start", sessionId=session.id, prompt=prompt(["ask"]), key="prompt")["turnId"]
        self.allow(session, turn)
        session.ended(turn)
        session.call("session.suspend")
        fork = self.call("session.fork", sessionId=session.id, title="fork", key="fork")
        self.client.call("session.suspend", sessionId=fork["sessionId"])

    def question(self):
        # The journal holds a digest of a keyed creation's parameters, where no placeholder can go.
        created = self.call("session.create", provider="demo", cwd="/", title="question", key="creation")
        session = Session(self.client, created["sessionId"], None)
        turn = session.start("question")
        id = session.wait("question.asked")["questionId"]
        self.call("question.answer", sessionId=session.id, questionId=id, content={"greeting": "Hello"})
        session.ended(turn)
        session.call("session.suspend")

    def archived(self):
        session = self.daemon.session(title="archived")
        session.ended(session.start(["fail", -32603, "It went wrong."]))
        session.call("session.archive")

    def worktree(self):
        session = self.in_worktree("worktree", "fix")
        session.run(["file", "notes.txt", "changed\n"])
        session.call("session.suspend")

    def in_worktree(self, title, name):
        params = {"provider": "scripted", "cwd": str(self.repository), "worktree": {"name": name}}
        session_id = self.client.call("session.create", title=title, **params)["sessionId"]
        return Session(self.client, session_id, None)

    def checkpoints(self):
        """Three turns. The second commits, and the third is undone."""
        session = self.in_worktree("checkpoints", "steps")
        session.run(["file", "one.txt", "one\n"])
        session.run(["file", "two.txt", "two\n"], ["shell", "git add two.txt && git commit -qm Two"])
        session.run(["file", "three.txt", "three\n"])
        session.call("session.undo")
        session.call("session.suspend")
        self.read(session, "session.checkpoints")
        for turn in (1, 2, 3, None):
            self.read(session, "session.diff", turn=turn)

    def landed(self):
        session = self.in_worktree("landed", "shipped")
        session.call("job.start", prompt=prompt(["file", "shipped.txt", "yes\n"]), until="true", land=True)
        assert session.wait("job.ended")["reason"] == "landed"
        session.call("session.suspend")
        self.read(session, "session.diff", turn=1)
        self.read(session, "job.wait")

    def waiting_jobs(self):
        for title, reset in ("job due", RESET), ("job waiting", FAR_RESET):
            session = self.daemon.session(self.daemon.project().plan(limit(reset)), title=title)
            session.call("job.start", prompt=prompt("The task."), until="true", onLimit="wait", maxTurns=3)
            session.wait("job.paused")
            session.wait("process.exited")

    def children(self):
        """The parent has had one child's result. The other child is at work as the daemon dies."""
        with parent_in_turn(self.daemon, title="parent") as (parent, tools):
            tools.spawn([["say", "marzipan"]], title="finished child")
            assert tools.wait() == [("completed", "marzipan")]
            working = tools.spawn([["say", "nougat"], ["hang"]], title="working child")
            Session(self.client, working, None).wait("message")
            end_turn(parent)

    def environment(self):
        variables = {
            "env": self.daemon.env | {"SHAPE": "round", "OLD_KEY": "withheld"},
            "setEnv": {"COLOUR": "teal"},
        }
        session = self.daemon.session(title="environment", **variables)
        session.run("Old prompt.")
        session.call("session.suspend")
        self.read(session, "session.environment")

    def saved_rule(self):
        session = self.daemon.session(title="saved rule")
        turn = session.start(["ask", "Lint", {"kind": "execute", "rawInput": {"command": "make lint"}}])
        session.call("rule.save", approvalId=session.wait("approval.requested")["approvalId"])
        self.allow(session, turn)
        session.ended(turn)
        session.call("session.suspend")

    def built_in(self, provider):
        session = self.daemon.session(provider=provider, title=provider, config={"model": "chosen"})
        self.model.play(
            Say(think("Old thought."), "Old reply.", call("bash", command="echo old-$((6 * 7))")),
            Say("Old conclusion."),
        )
        turn = session.call("turn.start", prompt=[*prompt("Old prompt."), IMAGE])["turnId"]
        self.allow(session, turn)
        session.ended(turn)
        session.call("session.suspend")

    def dispatched(self):
        """The built-in agent replaces its history after a refusal, and is then killed inside a tool."""
        session = self.daemon.session(provider="anthropic", title="dispatched", approve="all")
        tool = call("bash", command="echo $$ > strays; exec sleep 300")
        self.model.play(Say(think("Dropped thought."), "Old reply."), Error(400), Say(tool))
        session.run("Old prompt.")
        session.start("Run it.")
        until(session.project.survivors)
        session.wait("tool", status="in_progress")

    def busy(self):
        self.daemon.session(title="idle").run("Old prompt.")

        waiting = self.daemon.session(title="waiting")
        waiting.start(["ask"])
        waiting.wait("approval.requested")
        waiting.start("Queued prompt.")

        asking = self.daemon.session(provider="demo", title="asking")
        asking.start("question")
        asking.wait("question.asked")

        stopping = self.daemon.session(title="stopping")
        stopping.begin(["tool"])
        stopping.connection.send("turn.cancel", sessionId=stopping.id)
        stopping.wait("turn.cancelling")

    def sign_in(self):
        url = f"{self.daemon.url.replace('ws', 'http')}/console/login"
        headers = {"Turnkeeper-Code": self.client.call("console.link")["code"], "User-Agent": "Old browser"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(url, headers=headers, method="POST")) as response:
            return json.load(response)["credential"]

    def play(self):
        """Returns what the daemon's clients know at the end."""
        self.completed()
        self.question()
        self.archived()
        self.landed()
        self.worktree()
        self.checkpoints()
        self.waiting_jobs()
        self.environment()
        self.saved_rule()
        self.built_in("anthropic")
        self.built_in("local")
        self.dispatched()
        self.children()
        self.busy()
        credential = self.sign_in()
        listed = self.client.call("session.list", archived=True)
        return {
            "token": self.daemon.token,
            "credential": credential,
            "console.list": self.client.call("console.list"),
            "session.list": listed,
            "session.history": {
                one["title"]: self.client.call("session.history", sessionId=one["sessionId"])
                for one in listed["sessions"]
            },
            "repeatable": self.repeatable,
            "reads": self.reads,
        }


def record_examples(docs, release):
    """Their names end in `.txt`, so that no formatter changes them."""
    examples = blocks(docs / "protocol.md", "(?:python|js)") + blocks(docs / "adding-a-kind.md")
    for name, text in zip(
        ["client.py", "client.js", "kind.py", "kind.project", "kind.config"], examples, strict=True
    ):
        (release / f"{name}.txt").write_text(text)


def record(python, docs):
    command = [python, *COMMAND[1:]]
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(StrictModel()) as model,
        webhook() as hook,
        mock.patch("support.daemon.COMMAND", command),
    ):
        folder = Path(scratch).resolve()
        daemon = Daemon(folder, env={"MODEL_KEY": KEY})
        version = subprocess.check_output([*command, "--version"], env=daemon.env, text=True).split()[-1]
        if (release := releases.FOLDER / version).exists():
            sys.exit(f"{version} is recorded already, in {release}.")
        placeholders = releases.Placeholders(folder, model.url, hook.url, RESET)
        daemon.home.joinpath("config.toml").write_text(
            placeholders.fill((releases.HERE / "config.toml").read_text())
        )
        with daemon:
            answers = Recording(daemon, model).play()
            daemon.kill_with_holders()
            until(lambda: not any(project.survivors() for project in daemon.projects))
        assert not model.violations
        releases.save(folder, answers, placeholders, release)
        listed = subprocess.check_output([python, "-P", releases.HERE / "commands.py"], env=daemon.env)
    (release / "commands.txt").write_bytes(listed)
    (release / "schema.json").write_text(json.dumps(json.loads((docs / "schema.json").read_text())) + "\n")
    record_examples(docs, release)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    record(str(Path(sys.argv[1]).absolute()), Path(sys.argv[2]))
