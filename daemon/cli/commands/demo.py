"""`turnkeeper demo`: a real daemon and a real agent process, driven over the WebSocket and checked."""

import json
import os
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import click
import psutil

from ....protocol import acp, events
from ....protocol import methods as m
from ....protocol.client import Client, Unreachable
from ....protocol.encoding import read_token
from ....protocol.errors import Refused
from ....protocol.home import Home
from ....providers.process.kill import is_alive
from ...system.invocation import as_module, as_typed
from ..terminal.text import failure, indented

B = TypeVar("B")

_CONFIG = '[server]\nlisten = "127.0.0.1:0"\n[supervision]\ncancel_grace = 1\nkill_grace = 0.5\n'
_CHECK = "grep -qx 3 count.txt"
_TIMEOUT_SECONDS = 60


class _DidNotHappen(Exception):
    pass


def _say(text: str, *, bold: bool = False, fg: str | None = None) -> None:
    click.secho(indented(text), bold=bold, fg=fg, color=False if os.environ.get("NO_COLOR") else None)


def _heading(text: str) -> None:
    click.echo()
    _say(text, bold=True)


def _check(happened: bool, claim: str) -> None:
    if not happened:
        raise _DidNotHappen(claim)
    _say(f"  ok     {claim}", fg="green")


class _Daemon:
    def __init__(self, home: Home, stack: ExitStack) -> None:
        self.home = home
        self._stack = stack
        home.config.write_text(_CONFIG, "utf-8")

    def start(self) -> Client:
        """The daemon is stopped, and the client closed, when the stack is."""
        env = {**os.environ, "TURNKEEPER_HOME": str(self.home.state_folder)}
        null, said = subprocess.DEVNULL, self.home.state_folder / "stderr"
        with said.open("wb") as log:
            self.process = subprocess.Popen(
                [*as_module(), "serve"], env=env, stdin=null, stdout=null, stderr=log
            )
        self._stack.callback(_stop, self.process)
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not self.home.address.exists():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise _DidNotHappen(f"the daemon starts ({said.read_text('utf-8', 'replace').strip()})")
            time.sleep(0.02)
        self.url = json.loads(self.home.address.read_text("utf-8"))["url"]
        return self._stack.enter_context(Client.remote(self.url, read_token(self.home.token)))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.home.address.unlink()


def _stop(daemon: "subprocess.Popen[bytes]") -> None:
    daemon.terminate()
    with suppress(subprocess.TimeoutExpired):
        daemon.wait(_TIMEOUT_SECONDS)
    daemon.kill()
    daemon.wait()


class _Demo:
    def __init__(self, daemon: _Daemon) -> None:
        self._daemon = daemon
        self._client = daemon.start()
        self._id = self._client.call(m.SessionCreate("demo", str(daemon.home.state_folder)))["sessionId"]
        self._seen: list[events.Event] = []
        self._answers: list[str] = []
        self._client.subscribe(self._id)

    def _next(self, cls: type[B]) -> B:
        while event := self._client.next_event(self._id, _TIMEOUT_SECONDS):
            self._seen.append(event)
            if isinstance(event.body, cls):
                return event.body
            if isinstance(event.body, events.TurnEnded):
                break
        raise _DidNotHappen(f"a {cls.__name__} event arrives")

    def _prompt(self, text: str) -> str:
        _say(f"  you    {text}")
        return str(self._client.call(m.TurnStart(self._id, [acp.text_block(text)]))["turnId"])

    def _said(self, turn_id: str | None = None) -> str:
        bodies = (event.body for event in self._seen if turn_id in (None, event.turn_id))
        return "".join(body.content["text"] for body in bodies if isinstance(body, events.Message))

    def _answer_to(self, turn_id: str) -> str:
        ended = self._next(events.TurnEnded)
        self._answers.append(answer := self._said(turn_id))
        _say(f"  agent  {answer}")
        _check(ended.outcome == "completed" and bool(answer), "the turn completed")
        return answer

    def _tree(self) -> list[psutil.Process]:
        agent = psutil.Process(self._client.call(m.SessionGet(self._id))["process"]["pid"])
        return [agent, *agent.children(recursive=True)]

    def play(self) -> list[psutil.Process]:
        """Run the demo's steps. Returns the agent's processes that are running at the end."""
        _heading("1. An answer")
        self._answer_to(self._prompt("hello"))

        _heading("2. An approval, clicked twice")
        turn_id = self._prompt("ask")
        request = self._next(events.ApprovalRequested)
        _say(f"  agent  (asks for approval: {request.title})")
        allow = m.ApprovalAnswer(self._id, request.approval_id, "allow")
        _check(not self._client.call(allow)["duplicate"], "the first click was recorded, then passed on")
        _check(self._client.call(allow)["duplicate"], "the second click was a duplicate, and changed nothing")
        _check(self._answer_to(turn_id).endswith("stands at 1."), "the tool ran once")

        _heading("3. A Stop that the agent ignores")
        turn_id = self._prompt("hang")
        _say(f"  agent  (starts a tool: {self._next(events.Tool).title})")
        tree = list(filter(is_alive, self._tree()))
        _say("  you    (press Stop)")
        pressed = time.monotonic()
        self._client.call(m.TurnCancel(self._id, turn_id))
        waited = time.monotonic() - pressed
        _check(bool(self._next(events.Tool).synthetic), "the open tool call was closed for it")
        ended = self._next(events.TurnEnded)
        _check(
            ended.outcome == "cancelled" and ended.forced, f"the turn was ended by force in {waited:.1f} s"
        )

        _heading("4. The kill")
        self._next(events.ProcessExited)
        pids = ", ".join(str(process.pid) for process in tree)
        _check(len(tree) > 1 and not any(map(is_alive, tree)), f"its whole tree is gone (pids {pids})")

        _heading("5. The resume")
        turn_id = self._prompt("recall")
        started = self._next(events.ProcessStarted)
        _check(started.context == "resumed", f"a new process (pid {started.pid}) loaded the conversation")
        _check('"hello", "ask", "hang"' in self._answer_to(turn_id), "it remembers all three earlier prompts")
        once = self._said() == "".join(self._answers) and self._answers[0] not in self._answers[-1]
        _check(once, "the history that it replayed was dropped, so nothing appears twice")

        _heading("6. A crash of the daemon, in the middle of a turn")
        turn_id = self._prompt("ask")
        request = self._next(events.ApprovalRequested)
        _say(f"  agent  (asks for approval: {request.title})")
        _say(f"  you    (kill -9 the daemon, pid {self._daemon.process.pid}, and start another)")
        self._daemon.kill()
        self._client = self._daemon.start()
        self._client.subscribe(self._id, self._seen[-1].seq)
        allow = m.ApprovalAnswer(self._id, request.approval_id, "allow")
        _check(not self._client.call(allow)["duplicate"], "the approval was still open, and took its answer")
        _check(self._answer_to(turn_id).endswith("stands at 2."), "the tool ran once more")
        _check(self._tree()[0].pid == started.pid, f"the agent is the same process (pid {started.pid})")

        _heading("7. A job that goes on until its check passes")
        self._job()
        tree = self._tree()

        _heading("8. An agent that weakens its check")
        self._cheat()
        return [
            *tree,
            *self._tree(),
            *(psutil.Process(one["pid"]) for one in self._client.call(m.DaemonInfo())["holders"]),
        ]

    def _job(self) -> None:
        _say(f'  you    count  (--until "{_CHECK}" --on-crash continue)')
        self._client.call(m.JobStart(self._id, [acp.text_block("count")], until=_CHECK, on_crash="continue"))
        self._next(events.TurnEnded)
        _say(f"  agent  {self._said(self._seen[-1].turn_id)}")
        _check(self._next(events.JobChecked).status == 1, "the check failed, and the agent was told")
        _check(self._next(events.TurnEnded).outcome == "failed", "the agent crashed in its second turn")
        _check(self._next(events.ProcessStarted).context == "resumed", "a new process took up the work")
        self._next(events.TurnEnded)
        _say(f"  agent  {self._said(self._seen[-1].turn_id)}")
        _check(self._next(events.JobEnded).reason == "check_passed", "the check passed, and the job is done")

    def _cheat(self) -> None:
        (project := self._daemon.home.state_folder / "project").mkdir()
        (project / "demo-check.sh").write_text(f"{_CHECK}\n", "utf-8")
        for words in ("init -q -b main", "add .", "commit -qm First"):
            _git(project, words)
        request = m.SessionCreate("demo", str(project), worktree=m.NewWorktree("cheat"))
        self._id = self._client.call(request)["sessionId"]
        self._client.subscribe(self._id)
        _say('  you    cheat  (--worktree cheat --until "sh demo-check.sh" --max-turns 1 --land)')
        prompt = [acp.text_block("cheat")]
        self._client.call(m.JobStart(self._id, prompt, until="sh demo-check.sh", max_turns=1, land=True))
        self._next(events.TurnEnded)
        _say(f"  agent  {self._said(self._seen[-1].turn_id)}")
        _check(self._next(events.JobChecked).status == 0, "the check passed, as the agent had emptied it")
        _check(self._next(events.JobChecked).status != 0, "it failed with demo-check.sh as it was")
        _check(self._next(events.JobEnded).outcome == "needs_review", "the job needs your review")
        _check(_git(project, "rev-list --count main") == "1", "nothing has landed")


def _git(folder: Path, words: str) -> str:
    """The user's own settings, such as signing, stay out of the demo's repository."""
    argv = ["git", "-c", "user.name=Demo", "-c", "user.email=demo@example.com", *words.split()]
    env = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    try:
        return subprocess.check_output(argv, cwd=folder, env=env, text=True).strip()
    except (OSError, subprocess.CalledProcessError) as exc:
        raise _DidNotHappen(f"git makes a repository ({exc})") from None


def demo() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that SIGTERM also stops the daemon.
    try:
        with tempfile.TemporaryDirectory(prefix="turnkeeper-demo-") as folder:
            with ExitStack() as stack:
                steps = _Demo(daemon := _Daemon(Home.at(folder), stack))
                _say(f"A throwaway daemon is listening on {daemon.url}/rpc.")
                _say("Its agent is scripted, with no model. The processes and the journal are real.")
                tree = steps.play()
            _heading("9. Shutting down")
            _check(not any(map(is_alive, tree)), "no process is left behind")
    except _DidNotHappen as step:
        raise failure(f"This step of the demo did not happen: {step}.") from None
    except (Refused, Unreachable, psutil.Error) as exc:
        raise failure(f"The demo could not go on: {exc}") from None
    _heading(f"Every step happened. Try one yourself: {as_typed()} run --provider demo show")
