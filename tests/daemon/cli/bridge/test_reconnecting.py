"""The real relay and `/acp`, joined in memory on the mock clock, so that a cut falls on an exact frame."""

import itertools
import json
import math
import sqlite3
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
from wsproto.frame_protocol import FrameProtocol

from support.daemon import prompt
from support.editor import Editor
from support.puppets import on_mock_clock, settle, staged
from turnkeeper.daemon.cli.acp_relay import Relay
from turnkeeper.daemon.server.acp import connection as server
from turnkeeper.daemon.sessions.api import Sessions
from turnkeeper.daemon.sessions.core.inputs import UseSettings
from turnkeeper.daemon.store.queries import StorageFailed
from turnkeeper.protocol import methods
from turnkeeper.protocol.methods import SessionList

pytestmark = on_mock_clock


class Link:
    """A connection, with as much of a WebSocket and of `Outgoing` as the daemon uses."""

    closed = False

    def __init__(self, bridge):
        self.bridge, self.scope = bridge, trio.CancelScope()
        self.post, self.inbox = trio.open_memory_channel(math.inf)

    async def serve(self):
        request = SimpleNamespace(target=b"/acp?provider=puppet")
        client = SimpleNamespace(request=request, websocket=self, outgoing=self)
        with self.scope:
            await server.AcpConnection(client, self.bridge.control).run()

    async def get_message(self):
        frame = await self.inbox.receive()
        if not self.carries(frame):
            await trio.sleep_forever()
        return frame

    def try_write(self, data):
        return False

    async def write(self, data):
        await self.bridge.flowing.wait()
        (framing := FrameProtocol(client=True, extensions=[])).receive_bytes(data)
        for frame in framing.received_frames():
            if self.carries(frame.payload):
                self.bridge.relay.from_daemon(frame.payload)

    def carries(self, frame):
        if self.bridge.link is self and self.bridge.cuts_at(frame):
            self.bridge.cut()
        return self.bridge.link is self


class Bridge(Editor):
    """An editor and its bridge. Nothing here waits: `rest` lets the daemon work."""

    def __init__(self, stage, nursery):
        super().__init__(SimpleNamespace(send=lambda line: self.relay.from_peer(line)))
        self.stage, self.nursery, self.session = stage, nursery, stage.id
        self.control = SimpleNamespace(sessions=stage.sessions)
        self.relay = Relay(
            lambda text: self.log.append(json.loads(text)), lambda text: self.link.post.send_nowait(text)
        )
        self.link, self.cuts = None, 0
        #: Given each frame, either way. The first for which it is true is lost with the connection.
        self.cuts_at = lambda frame: False
        self.flowing = trio.Event()
        self.flowing.set()

    def receive(self):
        raise AssertionError(f"It never came: {self.log}")

    def cut(self):
        self.link.scope.cancel()
        self.link, self.cuts, self.cuts_at = None, self.cuts + 1, lambda frame: False
        self.relay.lost()

    def cut_at(self, text):
        self.cuts_at = lambda frame: text in frame

    async def rest(self):
        """Reconnect if need be, and go on until nothing more happens."""
        while True:
            if not self.link:
                self.link = Link(self)
                self.nursery.start_soon(self.link.serve)
                self.relay.connected()
            await trio.sleep(1)
            if self.link:
                return

    async def ask(self, method, **params):
        id = self.send(method, cwd=self.stage.cwd, **params)
        await self.rest()
        return self.result(id)

    def sessions(self):
        rows = self.stage.journal.sessions(SessionList(archived=True))
        return [id for id, _ in rows if id != self.stage.id]


@asynccontextmanager
async def bridged(folder):
    async with staged(folder) as stage, trio.open_nursery() as nursery:
        editor = Bridge(stage, nursery)
        await editor.ask("initialize", protocolVersion=1)
        yield stage, editor
        nursery.cancel_scope.cancel()


async def say(stage, text):
    stage.agent.say(text)
    await trio.sleep(0.1)


async def turn(stage, text):
    """Another client's."""
    id = await stage.prompted(text)
    await say(stage, f"<{text}>")
    stage.agent.finish()
    await stage.ended(id)


# Each frame in turn


async def conversation(stage, editor, opening):
    """The agent and the other client go on while the editor is away, wherever they can."""
    await turn(stage, "old")
    stage.agent.update("available_commands_update", availableCommands=[{"name": "review"}])
    await trio.sleep(0.1)
    if opening:
        await editor.ask(opening)
    blocks = [*prompt("two"), *prompt("blocks")]
    own = editor.send("session/prompt", prompt=prompt("own"))
    await trio.sleep(0.1)
    if not stage.state.turn:
        await editor.rest()
    await say(stage, "a")
    stage.agent.tool()
    stage.agent.ask()
    await editor.rest()
    while not stage.agent.answers():
        editor.choose([one for one in editor.log if "options" in one.get("params", {})][-1], "allow")
        await editor.rest()
    stage.agent.update("tool_call_update", toolCallId="t", status="completed")
    await say(stage, "b")
    stage.agent.finish()
    await trio.sleep(0.1)
    await stage.call(methods.TurnStart, blocks)
    await editor.rest()
    editor.stop()
    await editor.rest()
    assert len(stage.agent.asked("session/cancel")) > 0
    stage.agent.finish("cancelled")
    await editor.rest()
    await turn(stage, "last")
    await editor.rest()
    editor.session = None
    made = await editor.ask("session/new")
    assert editor.sessions() == [made["sessionId"]]
    assert len(stage.events.of("turn.queued")) == 4
    replies = [one["id"] for one in editor.log if "method" not in one]
    assert sorted(replies) == list(editor.methods)
    return editor.result(own), json.loads(json.dumps(editor.updates()).replace(stage.id, "session"))


@pytest.mark.slow
@pytest.mark.parametrize("opening", ["session/load", "session/resume", None])
async def test_a_cut_at_any_frame_changes_nothing_that_the_editor_is_told(tmp_path, opening):
    told = []
    for number in itertools.count():
        (folder := tmp_path / str(number)).mkdir()
        async with bridged(folder) as (stage, editor):
            frames = itertools.count()
            editor.cuts_at = lambda _: next(frames) == number  # noqa: B023
            told.append(await conversation(stage, editor, opening))
        if not editor.cuts:
            break
    assert number > 15
    for number, one in enumerate(told):
        assert one == told[-1], f"with a cut at frame {number}"


# Opening a session


async def test_an_update_from_before_a_reload_is_not_taken_for_its_replay(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        await turn(stage, "old")
        await editor.ask("session/load")
        await stage.prompted("new")
        editor.flowing = trio.Event()
        await say(stage, "on its way")
        id = editor.send("session/load", cwd="/")
        editor.cut_at('"old"')
        editor.flowing.set()
        await settle()
        assert editor.cuts == 1 and editor.text().endswith("on its way")
        editor.log.clear()
        await editor.rest()
        editor.result(id)
        assert (editor.text("user"), editor.text()) == ("oldnew", "<old>on its way")


async def test_a_replay_that_is_cut_while_a_prompt_is_open_is_given_once(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        editor.start("own")
        await editor.rest()
        await say(stage, "said")
        editor.log.clear()
        editor.cut_at('"said"')
        await editor.ask("session/load")
        assert (editor.cuts, editor.text("user"), editor.text()) == (1, "own", "said")


async def test_a_reload_that_is_refused_leaves_the_session_followed(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        await editor.ask("session/load")
        editor.send("session/load", cwd="not absolute")
        await editor.rest()
        editor.cut()
        await turn(stage, "away")
        await editor.rest()
        assert editor.text() == "<away>"


async def test_a_prompt_that_was_queued_before_a_reload_is_shown_when_it_starts(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        await stage.prompted("first")
        editor.start("own")
        await editor.rest()
        await editor.ask("session/load")
        editor.cut()
        stage.agent.finish()
        await editor.rest()
        assert editor.text("user") == "firstown"


async def test_a_resume_of_a_followed_session_skips_nothing(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        await turn(stage, "old")
        await editor.ask("session/load")
        editor.cut()
        await turn(stage, "away")
        await editor.ask("session/resume")
        assert editor.text() == "<old><away>"


@pytest.mark.parametrize("opening", ["session/load", "session/resume"])
@pytest.mark.parametrize("cut_first", [False, True])
async def test_a_slow_close_does_not_undo_a_later_opening(tmp_path, opening, cut_first):
    async with bridged(tmp_path) as (stage, editor):
        await editor.ask("session/load")
        stage.kill_seconds = 10
        close = editor.send("session/close")
        await editor.rest()
        await editor.ask(opening)
        if cut_first:
            editor.cut()
            await editor.rest()
        await trio.sleep(20)
        assert editor.result(close) == {}
        editor.cut()
        await turn(stage, "away")
        await editor.rest()
        assert editor.text() == "<away>"


# A prompt without a load


@pytest.mark.parametrize("lost", ["following", "session/update"])
async def test_a_prompt_without_a_load_misses_nothing_before_its_first_update(tmp_path, lost):
    async with bridged(tmp_path) as (stage, editor):
        await turn(stage, "old")
        editor.cut_at(lost)
        id = editor.start("own")
        await trio.sleep(1)
        await say(stage, "all of it")
        stage.agent.finish()
        await settle()
        await editor.rest()
        assert (editor.cuts, editor.result(id), editor.text()) == (1, {"stopReason": "end_turn"}, "all of it")


async def test_a_prompt_that_had_no_update_leaves_the_session_followed(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        editor.start("own")
        await editor.rest()
        stage.agent.finish("cancelled")
        await editor.rest()
        assert not editor.updates()
        editor.cut()
        await turn(stage, "away")
        await editor.rest()
        assert editor.text() == "<away>"


# New sessions


async def test_a_new_session_whose_reply_is_lost_is_made_once(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        editor.session = None
        editor.cut_at('"sessionId"')
        id = editor.send("session/new", cwd=stage.cwd)
        await trio.sleep(1)
        editor.control.sessions = Sessions(stage.supervisor)  # As after a restart.
        await editor.rest()
        assert (editor.cuts, editor.sessions()) == (1, [editor.result(id)["sessionId"]])


@pytest.mark.parametrize("how", ["at once", "later", "while away", "by leaving"])
async def test_a_new_session_that_is_cancelled_leaves_nothing(tmp_path, how):
    async with bridged(tmp_path) as (stage, editor):
        del stage.automatic["session/new"]
        stage.disk.seconds = 0.2
        id = editor.send("session/new", cwd=stage.cwd)
        if how != "at once":
            await editor.rest()
        if how == "while away":
            editor.cut()
        if how == "by leaving":
            editor.relay.peer_left()
        else:
            editor.write(method="$/cancel_request", params={"requestId": id})
        await editor.rest()
        await trio.sleep(5)
        assert editor.reply(id)["error"]["code"] == -32800
        assert editor.sessions() == [] and not any(puppet.alive for puppet in stage.puppets[1:])


# Stop


async def test_a_stop_pressed_while_away_spares_a_turn_that_the_editor_had_not_seen(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        await editor.ask("session/load")
        await stage.prompted("seen")
        editor.cut()
        editor.stop()
        stage.agent.finish()
        await stage.prompted("unseen")
        await editor.rest()
        assert stage.state.turn and not stage.agent.asked("session/cancel")


# A journal that cannot be read


def break_reading(stage, method, error=None):
    """For the stage's session alone. Returns what mends it."""
    real = getattr(stage.journal, method)

    def broken(session_id, *arguments, **options):
        if session_id == stage.id:
            raise error or StorageFailed(sqlite3.OperationalError("disk I/O error"))
        return real(session_id, *arguments, **options)

    setattr(stage.journal, method, broken)
    return lambda: delattr(stage.journal, method)


@pytest.mark.parametrize(
    ("method", "error"), [("page", None), ("page", KeyError("type")), ("has", None), ("holds", None)]
)
async def test_a_failed_read_holds_up_one_session_and_loses_nothing(tmp_path, method, error):
    async with bridged(tmp_path) as (stage, editor):
        await editor.ask("session/load")
        await stage.prompted()
        mend = break_reading(stage, method, error)
        # This commit has no events, so the cursor checks that the session still exists.
        await stage.supervisor.ask(stage.id, UseSettings("has_mcp_servers")).wait()
        await settle()
        stage.agent.say("before")
        stage.agent.tool()
        stage.agent.ask()
        await trio.sleep(60)
        assert editor.text().count("Updates are held up") == 1
        assert await editor.ask("session/new")
        mend()
        await trio.sleep(60)
        assert (editor.text().count("before"), len(editor.updates("tool_call")), editor.cuts) == (1, 1, 0)
        editor.choose(editor.request(), "allow")
        await editor.rest()
        assert stage.puppets[0].answers() == [{"outcome": "selected", "optionId": "allow"}]


async def test_requests_are_answered_while_the_events_cannot_be_read(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        own = editor.start("own")
        await editor.rest()
        break_reading(stage, "page")
        editor.stop()
        await trio.sleep(10)
        assert editor.result(own) == {"stopReason": "cancelled"}
        load = editor.send("session/load", cwd="/")
        await editor.rest()
        assert editor.reply(load)["error"]["data"] == {"reason": "storage_failed"}


async def test_a_session_that_cannot_be_read_at_a_reconnect_is_followed_once_it_can(tmp_path):
    async with bridged(tmp_path) as (stage, editor):
        await editor.ask("session/load")
        editor.cut()
        await turn(stage, "away")
        mends = [break_reading(stage, method) for method in ("load", "last_seq", "page")]
        await editor.rest()
        for mend in mends:
            mend()
        await trio.sleep(60)
        assert editor.text().endswith("<away>")
