"""Writing to a client that is slow, or whose socket fails."""

from types import SimpleNamespace

import pytest
import trio
import trio.testing
from wsproto.frame_protocol import FrameProtocol

from turnkeeper.daemon.server.channel import Channel
from turnkeeper.daemon.server.outgoing import Outgoing, text_frame

pytestmark = pytest.mark.trio


async def test_control_frame_goes_ahead_of_queued_messages(nursery):
    ours, theirs = trio.testing.lockstep_stream_one_way_pair()
    nursery.start_soon((outgoing := Outgoing(ours)).keep_writing)
    channel = Channel(SimpleNamespace(closed=None), outgoing)
    for letter in "abcdef":
        nursery.start_soon(channel.send, letter)
        await trio.testing.wait_all_tasks_blocked()
    nursery.start_soon(outgoing.send_all, b"!")
    await trio.testing.wait_all_tasks_blocked()
    assert bytes([(await theirs.receive_some())[-1] for _ in range(7)]) == b"ab!cdef"


async def test_stream_ends_at_a_write_that_fails(nursery):
    async def fail_once():
        ours.send_stream.send_all_hook = pump
        await pump()
        raise trio.BrokenResourceError

    ours, theirs = trio.testing.memory_stream_pair()
    pump, ours.send_stream.send_all_hook = ours.send_stream.send_all_hook, fail_once
    nursery.start_soon((outgoing := Outgoing(ours)).keep_writing)
    for data in (b"torn", b"later"):
        await outgoing.send_all(data)
    assert b"".join([data async for data in theirs]) == b"torn"


@pytest.mark.parametrize("length", [0, 125, 126, 2**16 - 1, 2**16])
async def test_frame_is_as_wsproto_writes_it(length):
    text = "é" * (length // 2) + "x" * (length % 2)
    assert text_frame(text) == FrameProtocol(client=False, extensions=[]).send_data(text)
