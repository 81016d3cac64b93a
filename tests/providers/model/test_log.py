import os

import pytest

from support.model_server import KEY, Say, call
from support.puppets import on_mock_clock
from turnkeeper.providers.model import history as h
from turnkeeper.providers.model.dispatch import Dispatcher
from turnkeeper.providers.model.log import Log, Unloadable

FORMAT_1 = """\
{"turnkeeperHistory":1}
{"is":"User","parts":[{"is":"Text","text":"forgotten"}]}
{"is":"Restart","history":[{"is":"User","parts":[{"is":"Image","mediaType":"image/png","data":"AA"}]}]}
{"is":"Assistant","parts":[{"is":"Thinking","model":"m","block":{"a":1}},{"is":"Call","id":"c","name":"n","arguments":{}}]}
{"is":"Dispatch","call":"c","digest":"d","attempt":1,"approval":null}
{"is":"Result","id":"c","parts":[{"is":"Text","text":"r"}],"isError":true,"synthetic":"may_have_run"}
"""
WRITE = call("write", path="a", content="1")


def test_format_1_is_read_whole(tmp_path):
    (path := tmp_path / "log").write_text(FORMAT_1)
    (log := Log(path, create=False)).close()
    assert log.started == {"c"}
    assert log.history == [
        h.User((h.Image("image/png", "AA"),)),
        h.Assistant((h.Thinking("m", {"a": 1}), h.Call("c", "n", {}))),
        h.Result("c", (h.Text("r"),), True, "may_have_run"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"), [('{"turnkeeperHistory":2}\n{"is', "newer"), ("hello", "not a history")]
)
def test_other_formats_are_refused_untouched(tmp_path, text, cause):
    (path := tmp_path / "log").write_text(text)
    with pytest.raises(Unloadable, match=cause):
        Log(path, create=False)
    assert path.read_text() == text


def test_second_writer_is_refused(rig):
    with pytest.raises(Unloadable, match="another process"):
        Log(rig.path, create=False)


@pytest.mark.slow
@on_mock_clock
async def test_log_torn_at_any_byte_loads_is_only_appended_to_and_runs_nothing_again(rig):
    await rig.prompt(Say("é", WRITE))
    whole = rig.path.read_bytes()
    dispatched = whole.index(b"\n", whole.index(b"Dispatch"))
    for length in range(whole.index(b"\n"), len(whole)):
        rig.path.write_bytes(whole[:length])
        rig.reopen()
        assert rig.path.read_bytes() == whole[:length]
        await rig.prompt(text="after the tear")
        rig.reopen()
        await rig.prompt()
        assert rig.path.read_bytes().startswith(whole[:length]) and "after the tear" in rig.model.last
        assert length < dispatched or "never ran" not in rig.model.last
    assert len(rig.asked) == 1


@on_mock_clock
async def test_result_made_up_on_load_is_finished_and_shown_like_a_real_one(rig, monkeypatch):
    rig.log.append(h.User((h.Text("go"),)))
    rig.log.append(h.Assistant((h.Call("c", "bash", {}),)))
    monkeypatch.setattr(
        "turnkeeper.providers.model.repair.made_up", lambda id, how, _: h.made_up(id, how, KEY * 9999)
    )
    rig.reopen()
    (text,) = rig.results
    assert KEY not in text and len(text) <= 30_000 and not rig.log.started


@on_mock_clock
async def test_dispatch_is_on_disk_before_the_tool_starts(rig, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append((rig.path.read_text(), list(rig.cwd.iterdir())))
    )
    await rig.prompt(Say(WRITE))
    log, files = synced[0]
    assert (
        '"is":"Dispatch","call":"call_0","digest":' in log and '"attempt":1,"approval":"' in log and not files
    )


@on_mock_clock
async def test_call_whose_dispatch_cannot_be_written_does_not_run(rig, monkeypatch):
    write = os.write

    def full(fd, data):
        if b"Dispatch" in bytes(data):
            write(fd, data[:9])
            raise OSError(28, "No space left on device")
        return write(fd, data)

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        with pytest.raises(OSError, match="No space"):
            await rig.prompt(Say(WRITE))
    assert await rig.prompt(text="later") == "end_turn" and not list(rig.cwd.iterdir())
    rig.reopen()
    assert rig.log.history[-2] == h.User((h.Text("later"),))


@on_mock_clock
async def test_approval_does_not_cover_changed_arguments(rig):
    rig.on_ask = lambda params: params["toolCall"]["rawInput"].update(content="something else")
    await rig.prompt(Say(WRITE))
    assert "changed after it was approved" in rig.results[0] and not list(rig.cwd.iterdir())


@on_mock_clock
async def test_call_that_was_dispatched_cannot_be_dispatched_again(rig):
    await rig.prompt(Say(WRITE))
    (rig.cwd / "a").unlink()
    session = rig.session
    await Dispatcher(session._tools, rig.log, session._client, session._finish).run(
        rig.log.history[1].calls, set()
    )
    assert "may have run" in rig.results[1] and not list(rig.cwd.iterdir())
