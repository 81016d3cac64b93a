import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from turnkeeper.protocol import events
from turnkeeper.protocol.convert import from_json, to_json
from turnkeeper.protocol.limits import OPEN_TOOL_CALLS
from turnkeeper.providers.acp.translator import AcpTranslator
from turnkeeper.providers.interface import (
    Chunk,
    Finished,
    Lost,
    Opened,
    Opening,
    Prompt,
    SetOption,
    ToolUpdate,
    Write,
)
from turnkeeper.providers.link.batch import resize

TEXT = {"type": "text", "text": "hi"}
IMAGE = {"type": "image", "data": "AA", "mimeType": "image/png"}
ENTRIES = [{"content": "Look", "priority": "high", "status": "pending"}]
MODES = {"currentModeId": "a", "availableModes": [{"id": "a", "name": "A"}, {"id": "b", "name": "B"}]}


def hear(translator, **message):
    return translator.hear(json.dumps(message), 0)


def update(translator, name, /, session="s", **fields):
    params = {"sessionId": session, "update": {"sessionUpdate": name, **fields}}
    return hear(translator, method="session/update", params=params)


def initialized(resume=None):
    translator = AcpTranslator(Opening("/w", [], resume))
    translator.start()
    hear(translator, id=1, result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}})
    return translator


def opened(**result):
    translator = initialized()
    hear(translator, id=2, result={"sessionId": "s", **result})
    return translator


def sent(writes):
    (write,) = writes
    return json.loads(write.line)


def values(config):
    return {option["id"]: option["currentValue"] for option in config.config_options}


UPDATES = [
    ("agent_message_chunk", {"content": TEXT, "messageId": "m"}, Chunk("agent", "m", TEXT)),
    ("agent_message_chunk", {"content": IMAGE, "messageId": None}, Chunk("agent", None, IMAGE)),
    ("agent_message_chunk", {"content": {"type": "text", "text": ""}}, None),
    ("agent_thought_chunk", {"content": TEXT}, Chunk("thought", None, TEXT)),
    ("user_message_chunk", {"content": TEXT}, None),
    (
        "tool_call",
        {
            "toolCallId": "t",
            "title": "T",
            "kind": "new kind",
            "status": "odd",
            "locations": None,
            "rawInput": {},
        },
        ToolUpdate("t", True, None, {"title": "T", "kind": "new kind", "raw_input": {}}),
    ),
    (
        "tool_call_update",
        {"toolCallId": 7, "status": "failed"},
        ToolUpdate("7", True, "failed", {}),
    ),
    ("plan", {"entries": ENTRIES}, events.Plan(ENTRIES)),
    (
        "plan_update",
        {"plan": {"type": "items", "planId": "p", "entries": ENTRIES}},
        events.Plan(ENTRIES, "p"),
    ),
    ("plan_update", {"plan": {"type": "markdown", "planId": "p", "content": "#"}}, events.Plan([], "p", "#")),
    ("plan_removed", {"planId": "p"}, events.Plan([], "p", removed=True)),
    ("available_commands_update", {"availableCommands": [{"name": "c"}]}, events.Commands([{"name": "c"}])),
    ("config_option_update", {"configOptions": [{"id": "o"}, {}]}, events.Config([{"id": "o"}])),
    ("session_info_update", {"title": "T"}, events.Info("T")),
    ("session_info_update", {"updatedAt": "now"}, None),
    ("usage_update", {"used": 1, "size": 2, "cost": {"amount": 3}}, events.Usage(1, 2, {"amount": 3})),
    ("notice", {"severity": "warning", "title": "T"}, events.Notice("warning", "T")),
    ("compaction_update", {"compactionId": "c", "status": "failed"}, events.Compaction("c", "failed")),
    (
        "compaction_summary_chunk",
        {"compactionId": "c", "content": TEXT},
        events.Compaction("c", content=TEXT),
    ),
    ("subagent_update", {}, events.Subagent({"sessionUpdate": "subagent_update"})),
    ("session_message", {}, events.Subagent({"sessionUpdate": "session_message"})),
    ("session_message_chunk", {}, events.Subagent({"sessionUpdate": "session_message_chunk"})),
    ("from_the_future", {"x": None}, events.Raw({"sessionUpdate": "from_the_future", "x": None})),
    ("tool_call", {"title": "no id"}, events.Raw({"sessionUpdate": "tool_call", "title": "no id"})),
]


@pytest.mark.parametrize(("name", "fields", "report"), UPDATES)
def test_each_kind_of_update(name, fields, report):
    assert update(opened(), name, **fields) == ([report] if report else [])
    assert well_formed_update(name, **fields) == ([report] if report else [])


def well_formed_update(name, **fields):
    """With the `jsonrpc` member, the line is read by `common_lines`."""
    params = {"sessionId": "s", "update": {"sessionUpdate": name, **fields}}
    return hear(opened(), jsonrpc="2.0", method="session/update", params=params)


def test_well_formed_update_keeps_to_the_limit_on_depth():
    (lost,) = well_formed_update("tool_call", toolCallId="t", rawInput=json.loads("[" * 130 + "]" * 130))
    assert lost.problem.reason == "limit"


def test_another_sessions_text_is_not_this_conversations():
    (report,) = update(opened(), "agent_message_chunk", session="child", content=TEXT)
    assert isinstance(report, events.Raw)


def test_update_that_races_the_reply_to_session_new_is_kept():
    assert update(initialized(), "agent_message_chunk", content=TEXT) == [Chunk("agent", None, TEXT)]


def test_replay_that_outlasts_a_refusal_is_still_dropped():
    translator = initialized("old")
    assert sent(hear(translator, id=2, error={"code": -32002, "message": "x"}))["method"] == "session/new"
    assert update(translator, "agent_message_chunk", session="old", content=TEXT) == []
    assert hear(translator, id=3, result={"sessionId": "s"})[-1] == Opened(
        "s", False, ("text", "resource_link"), "the agent refused `session/load`: x"
    )
    assert update(translator, "agent_message_chunk", session="old", content=TEXT) == []


def internal(details):
    return {"code": -32603, "message": "Internal error", "data": {"details": details}}


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        ({"code": -32000, "message": "Gemini API key is missing or not configured."}, "auth_required"),
        ({"code": -31002, "message": "Invalid API key (from env var KEY)."}, "auth_required"),
        ({"code": -32603, "message": "Internal error", "data": {"details": "401 nope"}}, "auth_required"),
        (
            {"code": -32600, "message": "Invalid request", "data": {"reason": "thread_active_writer"}},
            "start_failed",
        ),
        ({"code": -32000, "message": "Session is open in another process"}, "start_failed"),
        ({"code": -32002, "message": "Resource not found"}, None),
        ({"code": -32601, "message": "Method not found"}, None),
        (internal("no rollout found for thread id 01a2 in /src/login"), None),
        (internal('Invalid session identifier "e78a".\n  Searched for sessions in /home'), None),
        (internal("No previous sessions found for this project."), None),
        ({"code": -32602, "message": "Session not found: 3584"}, None),
        ({"code": -32602, "message": "Session 3584 not found"}, None),
        ({"code": -32602, "message": "Invalid params", "data": "Unknown sessionId: 01a2"}, None),
        ({"code": -32603, "message": "Internal error: OpenCode service failure"}, "start_failed"),
        (internal("getaddrinfo ENOTFOUND api.example"), "start_failed"),
        (internal("session server not found"), "start_failed"),
        (internal("Model not found"), "start_failed"),
        ("not even an object", "start_failed"),
    ],
)
def test_only_a_true_refusal_gives_up_the_conversation(error, reason):
    (output,) = hear(initialized("old"), id=2, error=error)
    assert output.problem.reason == reason if reason else isinstance(output, Write)


def test_agent_of_another_version_is_refused():
    translator = AcpTranslator(Opening("/w", [], None))
    offered = sent(translator.start())["params"]["clientCapabilities"]
    assert not offered["terminal"] and not any(offered["fs"].values())
    (lost,) = hear(translator, id=1, result={"protocolVersion": 2})
    assert isinstance(lost, Lost) and "version 2" in lost.problem.message


def test_unknown_request_is_answered_with_an_error():
    reply = sent(hear(opened(), id=0, method="fs/read_text_file", params={}))
    assert (reply["id"], reply["error"]["code"]) == (0, -32601)


def test_second_reply_to_a_prompt_ends_no_later_turn():
    translator = opened()
    first = sent(translator.obey(Prompt("one", [TEXT])))["id"]
    assert hear(translator, id=first, result={"stopReason": "refusal"}) == [Finished("one", "refusal")]
    translator.obey(Prompt("two", [TEXT]))
    assert hear(translator, id=first, result={"stopReason": "end_turn"}) == []


def test_modes_appear_as_a_config_option():
    translator = opened(modes=MODES)
    request = sent(translator.obey(SetOption("mode", "b")))
    assert (request["method"], request["params"]) == ("session/set_mode", {"sessionId": "s", "modeId": "b"})
    assert values(hear(translator, id=request["id"], result=None)[0]) == {"mode": "b"}
    assert values(*update(translator, "current_mode_update", currentModeId="a")) == {"mode": "a"}


def test_mode_that_is_offered_both_ways_appears_once():
    groups = [{"group": "g", "options": [{"value": "a"}, {"value": "b"}]}]
    translator = opened(modes=MODES, configOptions=[{"id": "perm", "category": "mode", "options": groups}])
    assert values(*update(translator, "current_mode_update", currentModeId="b")) == {"perm": "b"}
    assert sent(translator.obey(SetOption("perm", "a")))["method"] == "session/set_config_option"


NAMES = st.sampled_from(
    [
        *sorted({name for _, fields, _ in UPDATES for name in fields}),
        *("type", "text", "id", "options", "optionId", "toolCall", "modes", "models", "availableModes"),
    ]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["", "text", "s"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.sampled_from(UPDATES), st.dictionaries(NAMES, JUNK, max_size=3), JUNK)
def test_fields_of_any_type_break_nothing_and_yield_events_that_clients_can_read(known, junk, more):
    name, fields, _ = known
    outputs = update(opened(**junk), name, **fields | junk)
    for translator in (opened(), initialized(), initialized("s")):
        for method in ("session/update", "session/request_permission", "$/cancel_request"):
            hear(translator, method=method, params=more)
            hear(translator, id=0, method=method, params=junk)
        hear(translator, id=2, result=more)
    for report in resize(outputs):
        body = events.Call(**report.call) if isinstance(report, ToolUpdate) else report
        body = events.Message(report.role, "m", report.content) if isinstance(report, Chunk) else body
        assert from_json(to_json(body), type(body)) == body


def test_tools_authorisation_error_is_not_the_agents_login():
    translator = opened()
    id = sent(translator.obey(Prompt("t", [TEXT])))["id"]
    (finished,) = hear(translator, id=id, error={"code": -32603, "message": "git push failed: Unauthorized"})
    assert finished.error.reason == "agent_error"


def test_reply_with_no_result_still_ends_the_turn():
    translator = opened()
    id = sent(translator.obey(Prompt("t", [TEXT])))["id"]
    assert not any(isinstance(output, Finished) for output in hear(translator, id=id, level="a log line"))
    assert hear(translator, jsonrpc="2.0", id=id) == [Finished("t")]


@pytest.mark.parametrize(
    ("kind", "note", "given"),
    [
        ("execute", "[current working directory /w] ([in x])", {"command": "make"}),
        ("execute", "[in ../b c] (Build) [background]", {"command": "make", "dir_path": "../b c"}),
        ("execute", "[in a] (/../../b] (Build)", None),
        ("execute", None, None),
        ("other", "[in a]", None),
    ],
)
def test_geminis_title_is_the_command_only_where_that_and_its_folder_are_certain(kind, note, given):
    translator = AcpTranslator(Opening("/w", [], None))
    translator.start()
    hear(translator, id=1, result={"agentInfo": {"name": "gemini-cli"}})
    hear(translator, id=2, result={"sessionId": "s"})
    content = [{"type": "content", "content": {"type": "text", "text": note}}] if note else []
    (tool,) = update(translator, "tool_call", toolCallId="c", kind=kind, title="make", content=content)
    assert tool.call.get("raw_input") == given


def test_only_the_latest_calls_are_remembered():
    translator = opened()

    def begins(id):
        (report,) = update(translator, "tool_call_update", toolCallId=id)
        return report.begins

    assert begins("quiet") and begins("busy")
    for number in range(2 * OPEN_TOOL_CALLS):
        assert begins(str(number)) and not begins("busy")
    assert begins("quiet")
