"""Reading Claude Code's transcripts. `tests/real/test_hand_off.py` does it with the real program's."""

import json

import pytest

from turnkeeper.protocol import events
from turnkeeper.providers.conversations import claude_files

CWD = "/srv/a-b"


def entry(uuid, parent, type, content, **fields):
    message = {"content": content, "id": fields.pop("message_id", None)}
    return {"uuid": uuid, "parentUuid": parent, "type": type, "message": message, "cwd": CWD, **fields}


def run(uuid, parent, command):
    use = {"type": "tool_use", "id": command, "name": "Bash", "input": {"command": command}}
    return entry(uuid, parent, "assistant", [use], message_id="calls")


def result(uuid, parent, command, **fields):
    block = {"type": "tool_result", "tool_use_id": command, "content": "output", **fields}
    return entry(uuid, parent, "user", [block])


@pytest.fixture
def store(tmp_path):
    def write(id, *entries):
        (folder := tmp_path / ".claude/projects/-srv-a-b").mkdir(parents=True, exist_ok=True)
        (folder / f"{id}.jsonl").write_text("".join(f"{json.dumps(e)}\n" for e in entries) + '{"half')
        return {"HOME": str(tmp_path)}

    return write


def test_history_is_the_live_branch_without_claudes_own_notes(store):
    env = store(
        "id",
        entry("1", None, "user", "<command-name>/review</command-name><command-args>it</command-args>"),
        entry("2", "1", "user", "An expanded command", isMeta=True),
        entry("x", "2", "assistant", "Abandoned by a rewind"),
        run("3", "2", "true"),
        run("4", "3", "false"),
        run("5", "4", "sleep"),
        result("6", "4", "false", is_error=True),
        result("7", "3", "true"),
        entry("s", "7", "assistant", "A subagent", isSidechain=True),
        ["not", "an", "entry"],
        entry("8", None, "system", None, logicalParentUuid="7"),
        entry("9", "8", "user", "A summary", isCompactSummary=True),
        entry("a", "9", "user", "<system-reminder>A note</system-reminder>"),
        entry("b", "a", "assistant", [{"type": "thinking"}, {"type": "text", "text": "Done"}]),
    )
    assert [
        (body.role, body.content["text"]) if isinstance(body, events.Message) else (body.title, body.status)
        for body in claude_files.history(env, CWD, "id")
    ] == [
        ("user", "/review it"),
        ("true", "completed"),
        ("false", "failed"),
        ("sleep", "cancelled"),
        ("agent", "Done"),
    ]


def test_an_imported_call_is_known_to_open_so_that_an_editor_shows_it(store):
    (call,) = claude_files.history(store("id", run("1", None, "true")), CWD, "id")
    assert events.Event(7, 0, None, call).opens_call


def test_long_history_keeps_its_end_and_says_so(store):
    env = store("id", *(entry(str(n), str(n - 1), "user", f"prompt {n}") for n in range(2001)))
    notice, first, *_, last = claude_files.history(env, CWD, "id")
    assert notice.code == "import_shortened"
    assert (first.content["text"], last.content["text"]) == ("prompt 1", "prompt 2000")


def test_list_tells_apart_directories_that_share_a_folder(store):
    store("named", entry("1", None, "user", "first"), {"type": "custom-title", "customTitle": "Parser"})
    store("neighbour", entry("1", None, "user", "other", cwd="/srv/a/b"))
    env = store("empty", {"type": "summary", "summary": "No message"})
    assert [(one.id, one.title) for one in claude_files.conversations(env, CWD)] == [("named", "Parser")]
    assert claude_files.find(env, "/other", "neighbour").cwd == "/srv/a/b"
    assert claude_files.find(env, CWD, "../-srv-a-b/named") is None
