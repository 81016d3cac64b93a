"""An agent's pipes, misused in the ways that real agents misuse them."""

import json

import pytest

from support.daemon import Daemon, Failed
from turnkeeper.protocol import limits
from turnkeeper.providers.tail import TAIL_BYTES


def chunk_line(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    return json.dumps({"method": "session/update", "params": {"update": update}}, ensure_ascii=False) + "\n"


def test_flood_arrives_whole_in_far_fewer_events(daemon):
    session = daemon.session()
    assert session.run(["write", chunk_line("x"), 20_000]) == "x" * 20_000
    assert len(session.events) < 2_000


def test_byte_order_mark_is_stripped_from_the_start_of_each_line_only(daemon):
    assert daemon.session().run(["write", "\ufeff" + chunk_line("a\ufeffb"), 2]) == "a\ufeffb" * 2


def test_noise_is_skipped_and_kept_for_the_next_error(daemon):
    session = daemon.session()
    assert session.run(["write", 'Loaded credentials.\n\n[1]\n{"a": 1}\n'], ["say", "fine"]) == "fine"
    error = session.ended(session.start(["fail", -32603, "Overloaded"]))["error"]
    assert error["reason"] == "agent_error" and "Overloaded" in error["message"]
    assert "[stdout] Loaded credentials." in error["stderr"]
    assert session.run("again") and session.events.contexts() == ["new"]


def test_stderr_never_blocks_the_agent_and_only_its_tail_is_kept(daemon):
    session = daemon.session()
    error = session.ended(session.start(["stderr", "e", 5_000_000], ["exit", 3, "last words"]))["error"]
    assert error["reason"] == "agent_exited" and "status 3" in error["message"]
    assert error["stderr"].endswith("last words") and len(error["stderr"]) <= TAIL_BYTES


def test_exit_is_noticed_though_a_child_holds_the_pipes_and_no_output_is_lost(daemon):
    session = daemon.session()
    turn = session.start(["stray", "own session", "orphan with no environment"], ["count", 2000], ["exit", 0])
    assert session.ended(turn)["error"]["reason"] == "agent_exited"
    assert session.events.said() == "".join(f"{n}," for n in range(2000))
    assert session.wait("process.exited")["status"] == 0
    assert not session.project.survivors()


def test_agent_that_closes_its_output_is_replaced(daemon):
    session = daemon.session()
    assert "closed its pipes" in session.ended(session.start(["close_stdout"], ["hang"]))["error"]["message"]
    assert session.run(["recall"]) == "2"


def test_exit_between_turns_is_announced(daemon):
    session = daemon.session()
    session.run(["finish"], ["await_file", "go"], ["exit", 4])
    (session.project.path / "go").touch()
    assert "status 4" in session.wait("notice", code="lost")["title"]
    assert session.run(["recall"]) == "2"


@pytest.mark.parametrize(
    "script",
    [
        ["write", "x", limits.AGENT_LINE_BYTES + 1],
        ["write", "\x01", limits.AGENT_LINE_BYTES // 5],
        ["write", '{"a":' * 200 + "1" + "}" * 200 + "\n"],
    ],
    ids=["long", "long once escaped", "deep"],
)
def test_line_past_a_limit_fails_the_turn_rather_than_leaving_it_waiting(daemon, script):
    session = daemon.session()
    assert session.ended(session.start(script, ["hang"]))["error"]["reason"] == "limit"
    assert session.run("next") == "<next>"


def test_lone_surrogates_are_replaced_in_both_directions(daemon):
    session = daemon.session()
    assert session.run(["say", "a\ud83db😀"]) == "a\ufffdb😀"
    assert session.run("c\udc00") == "<c\ufffd>"


def test_start_that_hangs_names_its_phase_and_is_killed(tmp_path):
    with Daemon(tmp_path, start_timeout=0.3) as daemon:
        project = daemon.project(trouble={"initialize": "hang"})
        with pytest.raises(Failed, match=r"`initialize` within 0\.3 s"):
            daemon.session(project)
        assert not project.survivors()
