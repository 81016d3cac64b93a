"""What happens on each tape, and the recorder that plays it out against a real agent."""

import json
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import attrs
import psutil

from support.model_server import CuedModel, Error, Say, serving, think
from support.recipes import RECIPES, use
from support.tapes import Player
from turnkeeper.protocol.acp import text_block
from turnkeeper.providers.config.presets import presets
from turnkeeper.providers.interface import (
    Answer,
    Asked,
    Cancel,
    Chunk,
    Finished,
    Lost,
    Opened,
    Opening,
    OptionSet,
    Prompt,
    Questioned,
    Respond,
    SetOption,
    Write,
)

PATCH = "apply_patch <<'END'\n*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch\nEND"
MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
_COLOURS = [{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": _COLOURS}
#: The agents' own catalogues. With their prose, these would be most of a tape.
_LISTS = (
    "commands",
    "availableCommands",
    "agents",
    "tools",
    "skills",
    "slash_commands",
    "capabilities",
    "plugins",
    "data",
    "models",
    "availableModels",
)


def _trim(value, name=""):
    if isinstance(value, dict):
        return {key: _trim(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_trim(item) for item in (value[:2] if name in _LISTS else value)]
    if name == "serverName" and value == socket.gethostname():
        return "host"
    return value[: 40 if "description" in name.lower() else 300] if isinstance(value, str) else value


class Recorder:
    def __init__(self, name, folder, model, signed_in):
        self.name, self.recipe, self.cue, self.rows = name, RECIPES[name], model.cue, []
        self.cwd, home = folder / "project", folder / "user"
        self.cwd.mkdir()
        home.mkdir()
        self._env = self.recipe.prepare(name, home, model.url, signed_in=signed_in) | {"HOME": str(home)}
        self._process = None

    def open(self, resume=None, servers=(), **options):
        """Start a process. Only the last one is on the tape."""
        self.close()
        opening = Opening(str(self.cwd), list(servers), resume, **options)
        self.rows, self._player = [{"opening": attrs.asdict(opening)}], Player(self.name, opening)
        argv = [*presets()[self.name].command, *self._player.translator.arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(argv, cwd=self.cwd, env=self._env, **pipes)
        self._send(self._player.start())
        if isinstance(opened := self.until(Opened | Lost), Opened):
            self.set(**self.recipe.config)
        return opened

    def close(self):
        if self._process:
            with self._process as process:
                for one in [*psutil.Process(process.pid).children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        one.kill()

    def _send(self, outputs):
        writes = [output for output in outputs if isinstance(output, Write)]
        self.rows += (
            {"wrote": message} for message in self._player.written[len(self._player.written) - len(writes) :]
        )
        self._process.stdin.write("".join(write.line + "\n" for write in writes).encode())
        self._process.stdin.flush()

    def obey(self, order):
        self.rows.append({"order": type(order).__name__, "fields": attrs.asdict(order)})
        self._send(self._player.obey(order))

    def until(self, cls):
        for line in self._process.stdout:
            self.rows.append({"heard": (message := _trim(json.loads(line)))})
            self._send(outputs := self._player.hear(message))
            for output in outputs:
                if isinstance(output, cls):
                    return output
        raise EOFError(self.rows[-3:])

    def set(self, **values):
        for option in values.items():
            self.obey(SetOption(*option))
            assert self.until(OptionSet).refusal is None

    def prompt(self, turn, *replies, blocks=()):
        replies = [Say(reply) if isinstance(reply, tuple) else reply for reply in replies]
        self.obey(Prompt(turn, [*blocks, text_block(self.cue(*replies))]))

    def turn(self, turn, *replies, answer="allow", **options):
        self.prompt(turn, *replies, **options)
        while isinstance(report := self.until(Asked | Questioned | Finished), Asked | Questioned):
            content = {"answer1": "Blue"}
            self.obey(
                Answer(report.ref, answer)
                if isinstance(report, Asked)
                else Respond(report.ref, "accept", content)
            )

    def cancel(self):
        self.obey(Cancel())
        self.until(Finished)


def _work(agent):
    agent.open()
    (file := agent.cwd / "a.txt").write_text("old\n")
    agent.turn("text", Say(think("Hmm."), "Hello there."), blocks=[IMAGE])
    agent.turn("allowed", agent.recipe.run("touch b && echo hi"), " It ran.")
    agent.turn("denied", agent.recipe.run("touch c"), " So be it.", answer="reject")
    if agent.name == "claude":
        edit = use("Edit", file_path=str(file), old_string="old\n", new_string="new\n")
        agent.turn("edit", use("Read", file_path=str(file)), edit, " Edited.")
        agent.turn("plan", use("TaskCreate", subject="Look", description="Look around"), " Planned.")
        agent.turn(
            "question", use("AskUserQuestion", questions=[QUESTION | {"multiSelect": False}]), " Thanks."
        )
    else:
        agent.turn("edit", agent.recipe.run(PATCH), " Edited.")
        agent.turn("plan", use("update_plan", plan=[{"step": "Look", "status": "pending"}]), " Planned.")
        agent.set(collaboration="plan")
        agent.turn(
            "question", use("message_user/request_user_input", questions=[QUESTION | {"id": "c"}]), " Thanks."
        )


def _stop(agent):
    agent.open()
    agent.prompt("mid-stream", Say("Once upon", then="hang"))
    agent.until(Chunk)
    agent.cancel()
    agent.prompt("at once", Say("Never mind", then="hang"))
    agent.cancel()
    agent.prompt("asking", agent.recipe.run("touch b"))
    agent.until(Asked)
    agent.cancel()
    command = "touch c; tail -f c"
    claude, codex = (
        use("Bash", command=command, run_in_background=True),
        use("exec_command", cmd=command, yield_time_ms=250),
    )
    agent.prompt("background", claude if agent.name == "claude" else codex, Say("It runs", then="hang"))
    agent.obey(Answer(agent.until(Asked).ref, "allow"))
    agent.until(Chunk)
    agent.cancel()
    agent.turn("after", "Still here.")


def _errors(agent):
    agent.open()
    agent.turn("refused", Error(400, "The mock objects."))
    agent.turn("retried", Error(500, "The mock stumbles."), "Recovered.")
    if agent.name in ("claude", "codex"):
        agent.turn("unauthorized", Error(401, "Bad key."))


def _anonymous(agent):
    if isinstance(agent.open(), Opened):
        agent.turn("first", "Unheard.")


def _subagent(agent):
    agent.open()
    task = agent.cue(Say(agent.recipe.run("touch b")), "The subagent's words.")
    if agent.name == "claude":
        agent.turn("parent", use("Agent", description="Help", prompt=task, run_in_background=False), "Mine.")
    else:
        agent.turn(
            "parent", use("multi_agent_v1/spawn_agent", message=task), agent.recipe.run("sleep 3"), "Mine."
        )


def _unprompted(agent):
    agent.open()
    waiting = use("Bash", command="until [ -e go ]; do sleep 0.1; done", run_in_background=True)
    agent.turn("first", waiting, "Started.", " By myself.")
    (agent.cwd / "go").touch()
    agent.until(Chunk)
    agent.turn("second", " Yours.")


def _extras(agent):
    """The rest of what we can send to Codex."""
    stdio = {
        "name": "sums",
        "command": sys.executable,
        "args": [MCP_SERVER],
        "env": [{"name": "MY_TOKEN", "value": "t"}],
    }
    thread = agent.open().agent_session_id
    agent.turn("before", "Noted.")
    agent.open(thread, [stdio], with_history=True)
    agent.set(model="other", effort="low", reviewer="user", sandbox="read-only")
    agent.turn("mcp", agent.recipe.run("sleep 5"), use("mcp__sums/add_up", a=20, b=22), " Added.")
    agent.turn("sandbox", use("request_permissions", permissions={"network": {"enabled": True}}), " Widened.")
    for command in ("/compact", "/review", "/review the tests"):
        agent.obey(Prompt(command, [text_block(command)]))
        agent.until(Finished)


def _forgotten(agent):
    agent.open("00000000-0000-4000-8000-00000000dead")


_BOTH = {
    "work": _work,
    "stop": _stop,
    "errors": _errors,
    "anonymous": _anonymous,
    "subagent": _subagent,
    "forgotten": _forgotten,
}
SCENES = {
    **{f"{name}-{title}": scene for name in ("claude", "codex") for title, scene in _BOTH.items()},
    **{f"{name}-errors": _errors for name in ("pi", "codex-acp")},
    "claude-unprompted": _unprompted,
    "codex-extras": _extras,
}


def record(tape, folder):
    """The text of the tape, with this machine's paths taken out."""
    with serving(CuedModel()) as model:
        agent = Recorder(tape.rpartition("-")[0], folder, model, signed_in=SCENES[tape] is not _anonymous)
        try:
            SCENES[tape](agent)
        finally:
            agent.close()
    text = "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in agent.rows)
    places = {
        str(folder): "/tape",
        folder.name: "tape",
        str(Path(__file__).parents[2]): "/src",
    }
    for place, name in places.items():
        text = text.replace(place, name)
    return text
