import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.protocol import events, jsonrpc, methods, results
from turnkeeper.protocol.lines import LineFramer, LineTooLong
from turnkeeper.protocol.text import dumps, loads


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"\n", b"\r", b"a", b"\xe2\x80", b"\xa8", b"b\nc\n"])))
def test_lines_do_not_depend_on_how_the_stream_was_cut(pieces):
    framer, expected = LineFramer(), b"".join(pieces).decode(errors="replace").split("\n")
    lines = [line for piece in pieces for line in framer.feed(piece)] + framer.finish()
    assert lines == (expected if expected[-1] else expected[:-1])


def test_line_limit_is_exact():
    framer = LineFramer(4)
    assert framer.feed(b"ab") + framer.feed(b"cd\nab") + framer.feed(b"cd") == ["abcd"]
    with pytest.raises(LineTooLong):
        framer.feed(b"e")


@pytest.mark.parametrize("wide", ["😀", r"\ud83d\ude00"])
def test_line_that_python_would_store_four_times_over_has_a_lower_limit(wide):
    def lines_of(text):
        framer = LineFramer()
        assert not framer.feed(text.encode())
        return len(framer.feed(b"\nnext\n"))

    assert lines_of(wide + "a" * 31_999_998) == lines_of("é" + "a" * 32_000_000) == 2
    assert lines_of(wide * (36_000_000 // len(wide.encode()))) == 2
    with pytest.raises(LineTooLong, match="emoji"):
        lines_of(wide + "a" * 32_000_000)


def test_what_is_read_can_always_be_written():
    text = r'{"\ud800": ["\uDC00 \ud83d\ude00 \\ud800", NaN, -Infinity, 1e999, 1.5]}'
    assert dumps(loads(text)) == '{"\ufffd":["\ufffd 😀 \\\\ud800",null,null,null,1.5]}'


@pytest.mark.parametrize("number", [2**64, -(10**40), 0.1, 1e300])
def test_numbers_pass_through_unchanged(number):
    assert loads(dumps([number])) == [number] == loads(f"[{number}, NaN]")[:1]


def test_number_that_json_lacks_is_written_as_null():
    assert dumps([float("nan"), float("inf")]) == "[null,null]"


def test_surrogate_from_the_operating_system_is_replaced_when_written():
    assert dumps({"path": "a\udcff"}) == '{"path":"a\ufffd"}'


def test_depth_is_limited_and_breadth_is_not():
    assert loads("[" * 128 + "]" * 128) and len(loads("[" + "[]," * 999 + "[]]")) == 1000
    with pytest.raises(ValueError, match="128 levels"):
        loads("[" * 129 + "]" * 129)


@pytest.mark.parametrize(
    "message",
    [
        jsonrpc.Request(0, "m", {"a": 1}),
        jsonrpc.Notification("m", {}),
        jsonrpc.Success("x", None),
        jsonrpc.Failure(None, -1, "no", {"reason": "busy"}),
    ],
)
def test_messages_survive_the_round_trip(message):
    assert jsonrpc.decode(jsonrpc.encode(message), strict=True) == message


def test_event_is_one_flat_object_that_keeps_a_meaningful_null():
    event = events.Event(1, 2.5, None, events.ApprovalResolved("a", None, "cancel"))
    fields = {
        "seq": 1,
        "time": 2.5,
        "type": "approval.resolved",
        "approvalId": "a",
        "optionId": None,
        "by": "cancel",
    }
    assert event.to_json() == fields
    assert events.Event.from_json(fields | {"newField": 1}) == event


def test_event_of_an_unknown_type_is_read_as_raw():
    fields = {"seq": 1, "time": 0, "type": "novelty"}
    assert events.Event.from_json(fields).body == events.Raw(fields)


def test_every_method_is_exported_by_its_name():
    assert all(getattr(methods, cls.__name__) is cls for cls in methods.METHODS.values())
    assert all(
        getattr(results, name) is getattr(methods, name) for name in vars(methods) if name[0].isupper()
    )
