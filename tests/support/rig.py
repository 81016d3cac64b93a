"""A daemon, a mock model and real agents, put together."""

from contextlib import contextmanager

import psutil

from support.daemon import Daemon, alive, until
from support.model_server import CuedModel, Say, serving
from support.recipes import RECIPES, prepare_all


class Rig:
    #: Whether each session runs in a sandbox. `--sandbox` sets it.
    sandboxed = False

    def __init__(self, name, daemon, model):
        self.name, self.recipe, self.daemon, self.model = name, RECIPES[name], daemon, model
        self.cue = model.cue

    def session(self, project=None, config=None, **params):
        config = self.recipe.config | (config or {})
        if self.sandboxed:
            config, params = config | {"sandbox": None}, {"sandbox": True, "approve": "ask"} | params
        return self.daemon.session(project, self.name, config=config, **params)

    def configure(self, text):
        with (self.daemon.home / "config.toml").open("a") as config:
            config.write(f"\n{text}")
        self.daemon.connect().call("daemon.reload")

    def answer(self, session, turn, kind="allow_once"):
        """Answer the turn's first approval, and return its request."""
        while not session.events.of("approval.requested", turnId=turn):
            assert not (ended := session.events.of("turn.ended", turnId=turn)), (
                ended,
                session.events.tools(),
            )
            session.connection.receive()
        request = session.wait("approval.requested", turnId=turn)
        session.answer(request, next(o["optionId"] for o in request["options"] if o["kind"] == kind))
        return request

    def run(self, session, command):
        """Start a turn in which the model runs a command, and allow it."""
        turn = session.start(self.cue(Say(self.recipe.run(command)), "It ran."))
        if self.recipe.asks:
            self.answer(session, turn)
        return turn

    def hang_in_text(self, session):
        turn = session.start(self.cue(Say("Once upon a time", then="hang")))
        while "Once upon" not in session.events.said(turnId=turn):
            session.connection.receive()
        return turn

    def hang_in_tool(self, session, before=""):
        turn = self.run(session, f"{before}touch started; tail -f started")
        until(lambda: running("tail"))
        return turn


def running(program):
    """In this pid namespace, every process is one of the test's."""
    return [p.pid for p in psutil.process_iter(["name"]) if p.info["name"] == program and alive(p.pid)]


def tree(session):
    agent = psutil.Process(session.get()["process"]["pid"])
    return [agent, *agent.children(recursive=True)]


@contextmanager
def rig(folder, name, *others, signed_in=True, **supervision):
    before, home = set(psutil.pids()), folder / "user"
    with serving(CuedModel()) as model:
        env = prepare_all((name, *others), home, model.url, signed_in=signed_in)
        entry = RECIPES[name].entry
        with Daemon(
            home, entry and f"[providers.{name}]\n{entry}", env, kill_grace=1, **supervision
        ) as daemon:
            yield Rig(name, daemon, model)
    assert not list(filter(alive, set(psutil.pids()) - before))
