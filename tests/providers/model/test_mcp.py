"""MCP, against servers made with the official SDK, on each transport and with and without a handshake."""

import sys
from contextlib import ExitStack, asynccontextmanager

import pytest
import trio

from support.built_in import Rig
from support.daemon import AGENT, PATIENCE
from support.model_server import Say, call
from turnkeeper.providers.model.mcp import http
from turnkeeper.providers.model.mcp.server import flat_schema
from turnkeeper.providers.model.sse import SseReader

SERVER, OLDER_SERVER = (str(AGENT.with_name(name)) for name in ("mcp_server.py", "older_mcp_server.py"))


@pytest.fixture
def connected(tmp_path, http_mcp_server):
    @asynccontextmanager
    async def connect(transport, *flags, program=SERVER):
        with ExitStack() as stack, Rig(tmp_path, "openai") as rig:
            settings = {"name": "s", "command": sys.executable, "args": [program, *flags]}
            settings["env"] = [{"name": "HOME", "value": str(tmp_path)}]
            if transport == "http":
                port = stack.enter_context(http_mcp_server(*flags))
                settings = {"name": "s", "url": f"http://127.0.0.1:{port}/mcp"}
            async with trio.open_nursery() as nursery:
                await rig.session.connect([settings], nursery)
                (rig.server,) = rig.session._servers
                try:
                    assert not rig.of("notice")
                    yield rig
                finally:
                    nursery.cancel_scope.cancel()
                    await rig.session.disconnect()

    return connect


def wait_briefly_for_discovery(monkeypatch):
    monkeypatch.setattr("turnkeeper.providers.model.mcp.connection._DISCOVER_SECONDS", 0.1)


async def use(rig, name, /, **arguments):
    (name,) = (tool.spec.name for tool in rig.server.tools if tool.spec.name.startswith(f"mcp__s__{name}"))
    await rig.prompt(Say(call(name, **arguments)))
    return rig.results[-1]


def offered(rig):
    return {tool["function"]["name"] for tool in rig.model.requests[-1]["tools"]}


@pytest.mark.trio
@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize("flags", [[], ["--handshake"]], ids=["current", "handshake"])
async def test_tools_work_and_can_change_and_the_session_is_ended(
    connected, tmp_path, monkeypatch, transport, flags
):
    if transport == "stdio" and not flags:
        # A current server that starts slowly must work too, and this one takes longer to import the SDK.
        wait_briefly_for_discovery(monkeypatch)
    async with connected(transport, *flags, f"--ended={tmp_path}/ended") as rig:
        assert await use(rig, "add_up", a=1, b=2) == "3 None None"
        assert await use(rig, "revision") == ("2025-11-25" if flags else "2026-07-28")
        assert await use(rig, "structured") == '{"rows":3}\n[Link to rows: file:///rows]'
        assert await use(rig, "typed", span={"start": "1", "end": 2.0}, tags='["a", 7]') == "3 ['a', '7']"
        assert await use(rig, "r_gion", where=" é\r\nx: y") == "in  é\r\nx: y"
        if not flags:
            assert await use(rig, "two_steps") == "after one"

        # Call past the agent, so that only the server's announcement can tell it of the change.
        connection = rig.server._connection
        assert "mcp__s__crash" in offered(rig) and not connection.stale
        await connection._request("tools/call", {"name": "swap", "arguments": {}})
        with trio.fail_after(PATIENCE):
            while not connection.stale:  # noqa: ASYNC110
                await trio.sleep(0.01)
        await rig.prompt(Say(call("mcp__s__deploy"), call("mcp__s__crash", "b")))
        assert "mcp__s__deploy" in offered(rig) and "mcp__s__crash" not in offered(rig)
        assert rig.results[-2] == "deployed" and "There is no tool" in rig.results[-1]

        if flags:
            await rig.session.disconnect()
            assert (tmp_path / "ended").exists()


@pytest.mark.trio
async def test_tool_that_a_call_adds_is_offered_in_the_same_turn(connected):
    async with connected("http") as rig:
        await rig.prompt(Say(call("mcp__s__swap")), Say(call("mcp__s__deploy")))
        assert rig.results == ["swapped", "deployed"]


@pytest.mark.trio
async def test_stream_that_the_server_closes_is_resumed(connected):
    async with connected("http", "--handshake") as rig:
        assert [await use(rig, "slow"), await use(rig, "slow")] == ["ran 1", "ran 2"]


@pytest.mark.trio
async def test_call_whose_stream_cannot_be_resumed_is_not_sent_again(connected):
    async with connected("http", "--handshake", "--forget") as rig:
        await use(rig, "slow")
        assert "may have run" in rig.results[0] and await use(rig, "runs") == "1"


@pytest.mark.trio
@pytest.mark.parametrize("reaction", ["exit", "ignore"])
async def test_older_server_that_cannot_take_discovery_still_works(connected, monkeypatch, reaction):
    if reaction == "ignore":
        wait_briefly_for_discovery(monkeypatch)
    async with connected("stdio", reaction, program=OLDER_SERVER) as rig:
        assert await use(rig, "revision") == "2025-11-25"
        assert "server/discover" in (rig.cwd / "probed").read_text()


def annotated(name, type="string"):
    return {"type": type, "x-mcp-header": name}


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"a": {"properties": {"b": annotated("B")}}}, {"mcp-param-b": ("a", "b")}),
        ({"x-mcp-header": {"type": "string"}}, {}),
        ({"a": annotated("A\r\nB: c")}, None),
        ({"a": annotated("")}, None),
        ({"a": annotated("A", "number")}, None),
        ({"a": annotated("Same"), "b": annotated("same")}, None),
        ({"a": {"items": annotated("A")}}, None),
    ],
)
def test_header_annotations_are_checked(properties, expected):
    assert http.mirrored({"properties": properties}) == expected


def test_stream_resumes_from_its_last_whole_event():
    reader = SseReader()
    assert reader.feed(b"retry: 250\r\nid: 1\r\ndata: a\r\n\r\nid: 2\ndata: cut\nda") == ["a"]
    reader.reconnect()
    assert (reader.feed(b"data: b\n\n"), reader.last_id, reader.retry) == (["b"], b"1", 0.25)


def test_choice_at_the_top_of_a_schema_is_flattened():
    schema = {"oneOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]}
    assert flat_schema(schema) == {"type": "object", "properties": {"a": {}, "b": {}}}
