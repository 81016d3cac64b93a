import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.editor import EVERYTHING, SCHEMA, Editor, validate
from turnkeeper.daemon.server.acp.requests import ClientCapabilities
from turnkeeper.daemon.server.acp.updates import UpdateBuilder
from turnkeeper.protocol import events

TEXT = {"type": "text", "text": "x"}
ENTRY = {"content": "Step", "priority": "high", "status": "pending"}
OPTIONAL = [
    {"sessionUpdate": "notice", "severity": "info", "title": "By the way", "description": "Nothing much."},
    {"sessionUpdate": "notice", "severity": "warning", "title": "Low on quota", "description": "Slow down."},
    {"sessionUpdate": "compaction_update", "compactionId": "c", "status": "in_progress"},
    {"sessionUpdate": "compaction_summary_chunk", "compactionId": "c", "content": TEXT},
    {"sessionUpdate": "plan_update", "plan": {"type": "items", "planId": "p", "entries": [ENTRY]}},
    {"sessionUpdate": "plan_update", "plan": {"type": "markdown", "planId": "m", "content": "# Plan"}},
    {"sessionUpdate": "plan_removed", "planId": "p"},
]
BASIC = [
    {"sessionUpdate": "plan", "entries": [ENTRY]},
    {"sessionUpdate": "usage_update", "used": 1, "size": 2, "cost": {"amount": 0.5, "currency": "EUR"}},
    {"sessionUpdate": "session_info_update", "title": "A title"},
]


def tell(daemon, capabilities, updates):
    editor = Editor.at(daemon, capabilities).new(daemon.project())
    editor.run(*(["update", update] for update in updates), ["say", "."])
    return editor


def test_an_able_editor_gets_updates_as_the_agent_wrote_them(daemon):
    assert tell(daemon, EVERYTHING, BASIC + OPTIONAL).updates()[:-1] == BASIC + OPTIONAL


def test_a_plain_editor_gets_nothing_optional_but_still_sees_warnings(daemon):
    never = [{"sessionUpdate": "subagent_update", "sessionId": "s"}, {"sessionUpdate": "newfangled"}]
    editor = tell(daemon, {}, OPTIONAL + never)
    assert {update["sessionUpdate"] for update in editor.updates()} == {"agent_message_chunk", "plan"}
    assert editor.text().split() == ["[Turnkeeper]", "Low", "on", "quota.", "Slow", "down.", "#", "Plan", "."]
    assert [plan["entries"] for plan in editor.updates("plan")] == [[ENTRY], []]


def test_a_call_has_absolute_paths_and_no_terminal_that_the_editor_lacks(daemon):
    call = {
        "sessionUpdate": "tool_call",
        "toolCallId": "t",
        "kind": "conjure",
        "status": "completed",
        "locations": [{"path": "a.py", "line": -1}, {"path": "/b.py", "line": 3}],
        "content": [
            {"type": "terminal", "terminalId": "1"},
            {"type": "diff", "path": "a.py", "newText": "new"},
        ],
    }
    editor = tell(daemon, {}, [call])
    told, path = editor.update("tool_call"), str(editor.project.path / "a.py")
    assert (told["title"], told["kind"]) == ("Tool", "other")
    assert told["locations"] == [{"path": path}, {"path": "/b.py", "line": 3}]
    assert told["content"] == [{"type": "diff", "path": path, "newText": "new"}]


def test_a_preview_says_that_it_is_one_and_the_end_of_the_call_has_all(editor):
    def output(length):
        content = [{"type": "content", "content": {"type": "text", "text": "x" * length}}]
        return ["update", {"sessionUpdate": "tool_call_update", "toolCallId": "t", "content": content}]

    done = ["update", {"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "completed"}]
    id = editor.start(["tool"], output(20_000), output(30_000), ["await_file", "go"], done)
    editor.wait(lambda message: "The latest output" in json.dumps(message))
    (editor.project.path / "go").touch()
    editor.result(id)
    assert [len(item["content"]["text"]) for item in editor.updates()[-1]["content"]] == [30_000]


def near(**fields):
    """Objects with these fields, any of which may be missing or hold junk."""
    junk = st.sampled_from([None, True, -1, 1.5, "", "junk", [], [1], {}, [{}]])
    either = {
        name: st.integers(0, 4).flatmap(lambda n, good=good: good if n else junk)
        for name, good in fields.items()
    }
    return st.fixed_dictionaries(either) | st.fixed_dictionaries({}, optional=either)


def few(item):
    return st.lists(item, max_size=2)


word, number = st.sampled_from(["a", "b"]), st.just(1)
block = near(
    type=st.sampled_from(["text", "image", "audio", "resource_link", "resource"]),
    resource=near(uri=word, text=word, blob=word, mimeType=word),
    annotations=near(priority=number),
    size=number,
    **dict.fromkeys(["text", "data", "mimeType", "uri", "name", "title"], word),
)
kinds = st.sampled_from(["content", "diff", "terminal"])
call = {
    "tool_id": st.sampled_from(["tool-1", "tool-2"]),
    "kind": st.sampled_from([None, "read", "junk"]),
    "content": few(near(type=kinds, content=block, path=word, oldText=word, newText=word)),
    "locations": few(near(path=word, line=number)),
}
value = near(value=word, name=word, description=word)
option = near(
    id=st.just("mode"),
    type=st.sampled_from(["select", "boolean"]),
    name=word,
    category=word,
    currentValue=word,
    options=few(value | near(group=word, name=word, options=few(value))),
)
choices = few(near(const=word, title=word, description=word))
form_field = near(
    type=st.sampled_from(["string", "number", "integer", "boolean", "array"]),
    enum=few(word),
    oneOf=choices,
    items=near(enum=few(word), anyOf=choices),
    **dict.fromkeys(["title", "default", "format", "pattern"], word),
    **dict.fromkeys(["minimum", "minLength", "maxItems"], number),
)
bodies = st.one_of(
    st.builds(events.Message, st.sampled_from(["agent", "thought", "user"]), word, block),
    st.builds(events.Tool, status=st.sampled_from([None, "cancelled"]), preview=st.booleans(), **call),
    st.builds(
        events.ApprovalRequested,
        options=few(near(name=word, kind=st.just("allow_once")).map(lambda one: one | {"optionId": "a"})),
        **call,
    ),
    st.builds(events.QuestionAsked, word, word, near(properties=near(a=form_field), required=few(word))),
    st.builds(events.Plan, few(near(content=word, priority=word, status=word)), st.none() | word),
    st.builds(events.Usage, st.none() | st.integers(-1, 1), number, near(amount=number, currency=word)),
    st.builds(events.Config, few(option)),
    st.builds(events.Commands, few(near(name=word, description=word, input=near(hint=word)))),
    st.builds(events.Compaction, word, st.none() | word, few(block), block),
)


@pytest.mark.skipif(not SCHEMA.exists(), reason="`make test-editors` installs ACP's schema")
@settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(bodies)
def test_whatever_an_agent_wrote_is_told_in_valid_acp(body):
    builder = UpdateBuilder(
        ClientCapabilities.of(EVERYTHING),
        lambda: "/project",
        lambda _: None,
        lambda *_: None,
        events.Author("editor"),
    )
    told = [
        ("session/update", {"update": update}) for update in builder.updates(events.Event(1, 0, None, body))
    ]
    for method, params in filter(None, [*told, builder.request(body)]):
        assert "null" not in json.dumps(params)
        validate({"jsonrpc": "2.0", "method": method, "params": {"sessionId": "s", **params}})
