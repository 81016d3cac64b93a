"""Whatever bytes come from a client or an agent, the answer is a stated error and never a crash.

Seeded. Set EXAMPLES for a longer run.
"""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

import attrs
import pytest
import trio
import trio.testing
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from support.agent import OPTIONS
from support.daemon import Failed, prompt
from support.puppets import settle, staged
from support.simulation import SCRATCH, daemon_in_memory, no_bugs
from turnkeeper.protocol import forms, jsonrpc, methods, text
from turnkeeper.protocol.convert import camel
from turnkeeper.protocol.events import Event
from turnkeeper.protocol.lines import LineFramer, LineTooLong

pytestmark = pytest.mark.slow

EXAMPLES = int(os.environ.get("EXAMPLES", 150))
fuzz = settings(
    max_examples=EXAMPLES, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)

WORDS = """
    id method params result error code message data sessionId update sessionUpdate content type text image
    toolCallId toolCall status title kind rawInput rawOutput locations path options optionId entries plan
    planId configOptions currentValue currentModeId availableCommands used size cost stopReason requestId
    _meta diff completed in_progress edit properties required enum oneOf const items minimum maxLength
    requestedSchema mode form usage
""".split()  # noqa: SIM905
UPDATES = """
    agent_message_chunk agent_thought_chunk tool_call tool_call_update plan plan_update plan_removed notice
    usage_update available_commands_update config_option_update current_mode_update session_info_update
    compaction_update
""".split()  # noqa: SIM905

strings = (
    st.sampled_from(WORDS) | st.text(st.characters(), max_size=5) | st.sampled_from(["\0", "\ud800", "/", ""])
)
scalars = (
    st.none()
    | st.booleans()
    | st.integers(-2, 5)
    | st.sampled_from([2**63, -(2**70)])
    | st.floats()
    | strings
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strings, inner, max_size=5),
    max_leaves=12,
)
objects = st.dictionaries(st.sampled_from(WORDS), values, max_size=5)


@st.composite
def mangled(draw, originals):
    """Valid bytes with a few stretches replaced."""
    data = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(data)))
        piece = draw(st.binary(max_size=4) | st.sampled_from([b"\r\n", b"\\", b'"', b":", b",", b"9" * 5000]))
        data = data[:start] + piece + data[start + draw(st.integers(0, 8)) :]
    return data


async def _without_a_thread(function, *arguments, **_):
    """The mock clock would jump to the next deadline while a thread works."""
    await trio.lowlevel.checkpoint()
    return function(*arguments)


def in_memory(test, *arguments):
    with (
        tempfile.TemporaryDirectory(dir=SCRATCH) as folder,
        mock.patch("trio.to_thread.run_sync", _without_a_thread),
    ):
        trio.run(test, Path(folder), *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


@fuzz
@given(st.lists(st.binary(max_size=8) | st.sampled_from([b"\n", b"\r\n", "\u2028".encode()])))
def test_line_framer(chunks):
    framer, lines, expected = LineFramer(limit=10), [], b"".join(chunks).split(b"\n")
    try:
        for chunk in chunks:
            lines += framer.feed(chunk)
        lines += framer.finish()
    except LineTooLong:
        assert len(expected[len(lines)]) > 10
    else:
        expected = expected if expected[-1] else expected[:-1]
        assert lines == [line.decode("utf-8-sig", "replace") for line in expected]
        assert all(len(line) <= 10 for line in expected)


@fuzz
@given(mangled(objects.map(lambda fields: json.dumps({"jsonrpc": "2.0", **fields}).encode())), st.booleans())
@example(b'{"id":' + b"9" * 5000 + b"}", True)
@example(b"[" * 100_000, False)
def test_json_rpc_decoding(data, strict):
    try:
        message = jsonrpc.decode(data.decode(errors="replace"), strict=strict)
    except jsonrpc.Malformed as exc:
        assert exc.code in (jsonrpc.PARSE_ERROR, jsonrpc.INVALID_REQUEST)  # noqa: PT017
    else:
        assert type(jsonrpc.decode(jsonrpc.encode(message).encode().decode())) is type(message)


@fuzz
@given(objects, objects, values)
def test_question_forms(schema, field, value):
    schema = text.loads(json.dumps(schema | {"properties": {"a": field}}))
    assert isinstance(forms.objection(schema, {"a": text.loads(json.dumps(value))}), str | None)


# These would reach outside the daemon, or stop it.
_LEFT_OUT = ("daemon.stop", "daemon.restart", "daemon.reload", "session.diff", "console.render")


@st.composite
def requests(draw):
    cls = methods.METHODS[draw(st.sampled_from([name for name in methods.METHODS if name not in _LEFT_OUT]))]
    names = [camel(field.name) for field in attrs.fields(cls)]
    plausible = {
        "sessionId": "SESSION",
        "provider": "phantom",
        "cwd": "/",
        "prompt": prompt("[]"),
        "config": {},
        "seq": 1,
    }
    params = {
        name: plausible.get(name, "x")
        for name in names[: sum(f.default is attrs.NOTHING for f in attrs.fields(cls))]
    }
    for name in draw(st.lists(st.sampled_from(names), max_size=2)) if names else ():
        params[name] = draw(scalars | values)
    for outside in ("worktree", "until"):  # These would run git or a shell.
        params.pop(outside, None)
    return cls.method, params


@fuzz
@given(st.lists(requests(), min_size=5, max_size=15))
def test_method_parameters(calls):
    async def test(folder):
        async with daemon_in_memory(folder) as daemon:
            line = await daemon.connect()
            id = (await line.call("session.create", provider="phantom", cwd="/"))["sessionId"]
            for method, params in calls:
                try:
                    with trio.fail_after(600):
                        await line.call(method, **json.loads(json.dumps(params).replace("SESSION", id)))
                except Failed as refusal:
                    if refusal.data["reason"] in ("internal", "storage_failed"):
                        raise

    in_memory(test)


updates = st.builds(
    lambda name, id, more: {"sessionUpdate": name, "toolCallId": id} | more,
    st.sampled_from(UPDATES),
    st.sampled_from("ab"),
    objects,
)
agent_messages = st.one_of(
    updates.map(lambda update: {"method": "session/update", "params": {"update": update}}),
    st.builds(
        lambda id, method, call, more: {
            "id": id,
            "method": method,
            "params": {"toolCall": call, "options": OPTIONS} | more,
        },
        scalars,
        st.sampled_from(["session/request_permission", "elicitation/create", "$/cancel_request"]),
        updates,
        objects,
    ),
    st.builds(lambda id, more: {"id": id} | more, st.integers(0, 4), objects),
).map(lambda message: json.dumps(message).encode())


@fuzz
@given(st.lists(agent_messages | mangled(agent_messages), min_size=3, max_size=12))
def test_acp_from_the_pipe_to_the_journal(lines):
    async def test(folder):
        async with staged(folder) as stage:
            turn = await stage.prompted()
            stage.agent.stdout.put_data(b"\n".join(lines) + b"\n")
            await settle()
            await stage.call(methods.TurnCancel)
            await stage.ended(turn)
            assert not stage.supervisor.resources.counters["actorFailures"]
            assert [Event.from_json(event).to_json() for event in stage.events] == stage.events
            assert stage.state.turn is None

    in_memory(test)


HEADS = [
    b"GET /rpc HTTP/1.1\r\nHost: localhost:1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nOrigin: http://localhost:1\r\n"
    b"Sec-WebSocket-Extensions: permessage-deflate\r\n" + credential + b"\r\n\r\n\x81\x82\0\0\0\0{}"
    for credential in (
        b"Authorization: Bearer token",
        b"Sec-WebSocket-Protocol: turnkeeper, turnkeeper.bearer.token",
    )
] + [b"POST /console/login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"]


@fuzz
@given(st.lists(mangled(st.sampled_from(HEADS)), min_size=5, max_size=10))
@example([HEADS[1].replace(b"turnkeeper,", b"\x80,"), HEADS[0].replace(b"deflate", b"\xff")])
def test_http_head(heads):
    async def test(folder):
        async with daemon_in_memory(folder) as daemon:
            for head in heads:
                await (cable := daemon.plug()).send_all(head)
                await cable.send_eof()
                with trio.fail_after(15):
                    answer = b"".join([data async for data in cable])
                assert not answer or answer.startswith(b"HTTP/1.1 ")
                assert b"token" in head or not answer.startswith(b"HTTP/1.1 101")
            assert await (await daemon.connect()).call("daemon.info")

    with no_bugs():
        in_memory(test)
