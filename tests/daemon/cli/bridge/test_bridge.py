"""`turnkeeper acp` as a process, between a test's editor and a real daemon."""

import json
import os
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from support.daemon import PATIENCE, Session, alive, prompt, until
from support.editor import BRIDGE, Editor, error_of

INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}})


def pid_of(daemon):
    return json.loads((daemon.home / "daemon.json").read_text())["pid"]


@pytest.fixture
def unstarted(unstarted):
    with unstarted.sockets:
        yield unstarted


@contextmanager
def tunnel(daemon, limit=None):
    """An editor whose connections can be cut. Each also breaks once it has carried `limit` bytes back."""
    open_sockets = []

    def cut():
        for one in list(open_sockets):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def carry(source, sink, room):
        with suppress(OSError):
            while room > 0 and (data := source.recv(min(room, 65536))):
                sink.sendall(data)
                room -= len(data)
        for one in (source, sink):
            with suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def accept():
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                far = socket.create_connection(("127.0.0.1", int(daemon.url.rpartition(":")[2])))
                open_sockets.extend([near, far])
                for way in [(near, far, 2**62), (far, near, limit or 2**62)]:
                    threading.Thread(target=carry, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=accept)).start()
        url = f"ws://127.0.0.1:{listener.getsockname()[1]}"
        editor = Editor.bridged(daemon, "--url", url, env={"TURNKEEPER_TOKEN": daemon.token})
        editor.cut, editor.connections = cut, lambda: len(open_sockets) // 2
        try:
            yield editor
        finally:
            editor.socket.close()
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            cut()
            for one in open_sockets:
                one.close()


def test_it_starts_the_daemon_and_a_turn_outlives_it(unstarted):
    editor = Editor.bridged(unstarted).initialize().new(project := unstarted.project())
    editor.start(["ask"], ["say", "done"])
    editor.request()
    editor.socket.close()
    assert editor.socket.stderr == ""

    reopened = Editor.bridged(unstarted).initialize().open(editor.session)
    reopened.choose(reopened.request(), "allow")
    reopened.hear("done")
    assert project.trace("effects") == ["Run the job"] and len(project.trace("pids")) == 1


def crash_with_the_holder(daemon):
    (holder,) = daemon.holders()
    os.kill(pid := pid_of(daemon), signal.SIGSTOP)
    holder.kill()
    os.kill(pid, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["crash", "restart"])
def test_turn_and_its_approval_carry_on_with_the_next_daemon(unstarted, how):
    editor = Editor.bridged(unstarted).initialize().new(project := unstarted.project())
    running, queued = editor.start(["say", "one,"], ["ask"], ["say", "two,"]), editor.start("three")
    first = editor.request()
    editor.call("session/list")  # So the queued prompt is on disk.
    if how == "crash":
        os.kill(pid_of(unstarted), signal.SIGKILL)
    else:
        assert unstarted.cli("daemon", "restart").returncode == 0
    editor.withdrawn(first)
    editor.choose(editor.request(skip=1), "allow")
    assert editor.result(running) == editor.result(queued) == {"stopReason": "end_turn"}
    assert (editor.text(), editor.text("user")) == ("one,two,<three>", "")
    assert project.trace("effects") == ["Run the job"] and len(project.trace("pids")) == 1


def test_after_a_crash_that_takes_the_agent_too_every_prompt_is_answered(unstarted):
    editor = Editor.bridged(unstarted).initialize().new(project := unstarted.project())
    editor.run("one")
    running, queued = editor.start(["say", "two"], ["ask"]), editor.start("three")
    request = editor.request()
    editor.call("session/list")  # So the queued prompt is on disk.
    crash_with_the_holder(unstarted)

    editor.withdrawn(request)
    editor.choose(request, "allow")
    assert "The daemon stopped during this turn" in error_of(editor.result, running)[1]
    assert editor.result(queued) == {"stopReason": "end_turn"}
    assert editor.run("four") == "end_turn"
    assert (editor.text(), editor.text("user")) == ("<one>two<three><four>", "")
    assert [tool["status"] for tool in editor.updates("tool_call", "tool_call_update")] == [
        "pending",
        "failed",
    ]
    assert len(project.heard("session/prompt")) == 4 and project.trace("effects") == []


def test_an_idle_editor_follows_a_restarted_daemon(own_daemon):
    editor = Editor.bridged(own_daemon).initialize().new(own_daemon.project())
    editor.run("one")
    own_daemon.stop()
    Session(own_daemon.start().connect(), editor.session, editor.project).run("two")
    editor.hear("<two>")
    assert (editor.text(), editor.text("user")) == ("<one><two>", "two")


def test_a_daemon_that_was_stopped_is_started_only_for_a_new_request(unstarted, tmp_path):
    # Python imports this as it starts, which lets the test shorten the bridge's wait.
    (tmp_path / "sitecustomize.py").write_text(
        "from turnkeeper.daemon import bridge\nfrom turnkeeper.daemon.cli import acp_relay\n"
        "acp_relay._GIVE_UP_SECONDS, bridge._RESTART_SECONDS = 0.5, 0\n"
    )
    editor = Editor.bridged(unstarted, env={"PYTHONPATH": str(tmp_path)})
    editor.initialize().new(unstarted.project()).begin()
    patient = editor.start("patient")
    editor.call("session/list")
    os.kill(pid := pid_of(unstarted), signal.SIGTERM)
    until(lambda: not alive(pid))
    assert error_of(editor.result, patient)[0] == -32603
    assert not (unstarted.home / "daemon.json").exists()
    assert editor.run("new") == "end_turn"
    assert [editor.text().count(said) for said in ("…", "<patient>", "<new>")] == [1, 1, 1]


def test_connections_cut_at_any_byte_lose_and_repeat_nothing(daemon):
    session = daemon.session()
    blocks = [prompt(f"block {n};")[0] for n in range(6)]
    for _ in range(4):
        session.ended(session.call("turn.start", prompt=blocks)["turnId"])
    direct = Editor.at(daemon).open(session.id)
    with tunnel(daemon, limit=3000) as editor:
        editor.initialize().open(session.id)
        assert editor.updates() == direct.updates() and editor.connections() > 2
        editor.log.clear()
        assert (
            editor.run(*(step for n in range(5) for step in (["tool", "completed"], ["say", f"{n},"])))
            == "end_turn"
        )
    assert (editor.text(), editor.text("user"), len(editor.updates("tool_call"))) == ("0,1,2,3,4,", "", 5)
    assert len(session.project.heard("session/prompt")) == 5


def test_an_approval_survives_a_dropped_connection_and_the_old_request_is_void(daemon):
    with tunnel(daemon) as editor:
        id = editor.initialize().new(daemon.project()).start(["ask"])
        old = editor.request()
        editor.cut()
        new = editor.request(skip=1)
        editor.withdrawn(old)
        editor.choose(old, "allow")
        editor.choose(new, "deny")
        assert editor.result(id) == {"stopReason": "end_turn"}
    assert editor.project.trace("effects") == []


def test_a_stop_that_is_lost_with_its_connection_still_works(daemon):
    with tunnel(daemon) as editor:
        id = editor.initialize().new(daemon.project()).start(["say", "…"], ["await_cancel"])
        editor.hear("…")
        editor.cut()
        editor.stop()
        assert editor.result(id) == {"stopReason": "cancelled"}
    assert editor.project.heard("session/cancel")


def test_an_editor_that_quits_while_a_session_is_being_made_leaves_nothing(daemon):
    editor, project = Editor.bridged(daemon).initialize(), daemon.project(trouble={"session/new": "hang"})
    editor.send("session/new", cwd=str(project.path), mcpServers=[])
    until(lambda: project.heard("session/new"))
    editor.socket.close()
    other = Editor.at(daemon)
    until(
        lambda: not project.survivors() and not other.call("session/list", cwd=str(project.path))["sessions"]
    )


def test_bad_lines_get_errors_and_the_bridge_lives(daemon):
    editor = Editor.bridged(daemon)
    assert error_of(editor.call, "session/list")[0] == -32600
    editor.initialize().new(daemon.project())
    for line, code in [("not json", -32700), (b"\xff\xfe", -32700), (f"[{INITIALIZE}]", -32600)]:
        editor.socket.send(line)
        assert editor.receive()["error"]["code"] == code
    assert error_of(editor.run, "x" * 2**25) == (
        -32600,
        "The message is larger than 32 MiB. Attach less to it.",
    )
    assert editor.run("line\u2028and\nline") == "end_turn"
    assert editor.text() == "<line\u2028and\nline>"


def test_a_file_with_a_bom_blank_lines_and_crlf_is_answered_before_it_exits(daemon, tmp_path):
    (path := tmp_path / "input").write_bytes(b"\xef\xbb\xbf" + INITIALIZE.encode() + b"\r\n\r\n")
    with path.open() as stdin:
        done = subprocess.run(BRIDGE, stdin=stdin, env=daemon.env, capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr, json.loads(done.stdout)["result"]["protocolVersion"]) == (0, b"", 1)


@pytest.mark.parametrize(("token", "says"), [("wrong", "HTTP 401"), ("", "TURNKEEPER_TOKEN")])
def test_a_failure_to_connect_is_the_reply_to_initialize(daemon, token, says):
    editor = Editor.bridged(daemon, "--url", daemon.url, env={"TURNKEEPER_TOKEN": token})
    assert says in error_of(editor.initialize)[1]
    editor.socket.close()
    assert says in editor.socket.stderr


def test_a_daemon_that_cannot_start_says_why_and_is_tried_again(unstarted):
    good = (config := unstarted.home / "config.toml").read_text()
    config.write_text("[nonsense")
    editor = Editor.bridged(unstarted)
    assert "config.toml" in error_of(editor.initialize)[1]
    config.write_text(good)
    assert editor.initialize().new(unstarted.project()).run("hi") == "end_turn"


def test_a_prompt_outlives_a_connection_that_drops_during_a_drain(own_daemon):
    with tunnel(own_daemon) as editor:
        id = editor.initialize().new(own_daemon.project()).start(["ask"])
        editor.request()
        own_daemon.connect().call("daemon.stop", drain=True)
        editor.cut()
        editor.choose(editor.request(skip=1), "allow")
        assert editor.result(id) == {"stopReason": "end_turn"}


def test_a_call_that_a_crash_left_open_keeps_its_output_and_says_that_it_may_have_run(unstarted):
    editor = Editor.bridged(unstarted).initialize().new(unstarted.project())
    output = [{"type": "content", "content": {"type": "text", "text": "so far"}}]
    update = {"sessionUpdate": "tool_call_update", "toolCallId": "t", "content": output}
    editor.begin(["tool"], ["update", update])
    crash_with_the_holder(unstarted)
    kept, note = editor.update("tool_call_update", status="failed")["content"]
    assert [kept] == output and "may have run" in note["content"]["text"]


def test_an_approval_of_more_values_than_one_message_may_hold_is_shown_whole_and_answered(daemon):
    editor = Editor.bridged(daemon).initialize().new(daemon.project())
    head = '{"method": "session/update", "params": {"update": {"toolCallId": "big", "sessionUpdate": '
    script = []
    for kind, name in [("tool_call", "rawInput"), ("tool_call_update", "rawOutput")]:
        script += [["write", f'{head}"{kind}", "{name}": ['], ["write", "0,", 600_000], ["write", "0]}}}\n"]]
    id = editor.start(*script, ["ask", "Other", {"toolCallId": "big"}])
    call = (request := editor.request())["params"]["toolCall"]
    assert len(call["rawInput"]) == len(call["rawOutput"]) == 600_001
    editor.choose(request, "allow")
    assert editor.result(id) == {"stopReason": "end_turn"}
