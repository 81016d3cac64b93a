"""Whatever an agent floods its pipes with, each pass of the event loop stays short."""

import pytest
import trio

from support.passes import Passes
from support.puppets import on_mock_clock, settle, staged
from turnkeeper.daemon.sessions.core.step import Step
from turnkeeper.protocol.limits import MESSAGE_CHARACTERS
from turnkeeper.providers.acp.translator import AcpTranslator
from turnkeeper.providers.link.pump import LINES_A_TICK, Pipe

pytestmark = on_mock_clock


@pytest.fixture
async def stage(tmp_path):
    async with staged(tmp_path) as playing:
        playing.turn = await playing.prompted()
        yield playing


@pytest.mark.parametrize("line", [b"x", b"", b"{}", b'{"method":"_ignored"}', b'{"id":99,"result":1}'])
async def test_lines_that_yield_no_report_are_translated_a_few_at_a_time(stage, monkeypatch, line):
    (passes := Passes()).count(monkeypatch, AcpTranslator, "hear")
    stage.agent.stdout.put_data((line + b"\n") * 20_000)
    stage.agent.finish()
    assert (await stage.ended(stage.turn))["outcome"] == "completed"
    assert passes.total == 20_001 and passes.longest <= LINES_A_TICK


async def test_reports_that_do_not_merge_are_recorded_a_few_at_a_time(stage, monkeypatch):
    (passes := Passes()).count(monkeypatch, Step, "record")
    for number in range(5000):
        stage.agent.send(method=str(number))
    stage.agent.finish()
    await stage.ended(stage.turn)
    assert passes.longest <= 260
    assert [event["update"]["method"] for event in stage.events.of("raw")] == list(map(str, range(5000)))


async def test_one_huge_text_is_recorded_a_little_at_a_time(stage, monkeypatch):
    (passes := Passes()).count(monkeypatch, Step, "record")
    stage.agent.say(text := "x" * 50 * MESSAGE_CHARACTERS)
    stage.agent.finish()
    await stage.ended(stage.turn)
    assert passes.longest <= 5 and stage.events.said() == text


@pytest.mark.parametrize("pipe", ["stdout", "stderr"])
async def test_tiny_writes_with_no_newline_are_read_in_few_reads(stage, monkeypatch, pipe):
    stream = getattr(stage.agent, pipe)
    (passes := Passes()).count(monkeypatch, Pipe, "read")
    for _ in range(5000):
        stream.put_data(b" ")
        await trio.sleep(0.0001)
    await settle()
    assert passes.total < 1000
