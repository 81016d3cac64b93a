"""Signing in, questions, imports, usage, and the habits of particular agents."""

import pytest

from support.tapes import Player
from turnkeeper.protocol import events
from turnkeeper.protocol.acp import text_block
from turnkeeper.providers.acp.translator import AcpTranslator
from turnkeeper.providers.interface import (
    Chunk,
    Finished,
    Lost,
    Opening,
    Prompt,
    Questioned,
    Respond,
    Withdrawn,
)
from turnkeeper.providers.shapes import text_content

SIGNED_OUT = {"error": {"code": -32000, "message": "Authentication required"}}
FORM = {"mode": "form", "message": "Who?", "requestedSchema": {"type": "object"}}


def reply(agent, result=None, **fields):
    agent.hear({"id": agent.written[-1]["id"], **(fields or {"result": result or {}})})


def update(agent, name, **fields):
    agent.hear({"method": "session/update", "params": {"update": {"sessionUpdate": name, **fields}}})


def initialized(name="mine", auth_method="", resume=None, **options):
    agent = Player("acp", opening := Opening("/w", [], resume, **options))
    agent.translator = AcpTranslator(opening, "mine login", auth_method)
    agent.start()
    capabilities = {"loadSession": True, "sessionCapabilities": {"resume": {}}}
    methods = [{"id": "key", "name": "A key"}, {"id": "screen", "type": "terminal"}]
    reply(agent, {"agentInfo": {"name": name}, "agentCapabilities": capabilities, "authMethods": methods})
    return agent


def opened(name="mine"):
    reply(agent := initialized(name), {"sessionId": "s"})
    agent.reports.clear()
    return agent


@pytest.mark.parametrize(("resume", "method"), [(None, "session/new"), ("s", "session/resume")])
@pytest.mark.parametrize("works", [True, False])
def test_configured_auth_method_is_tried_once(resume, method, works):
    agent = initialized(auth_method="key", resume=resume)
    reply(agent, **SIGNED_OUT)
    assert agent.written[-1]["params"] == {"methodId": "key"}
    reply(agent)
    reply(agent, {"sessionId": "s"}) if works else reply(agent, **SIGNED_OUT)
    assert [message["method"] for message in agent.written] == ["initialize", method, "authenticate", method]
    assert [lost.problem.reason for lost in agent.of(Lost)] == ([] if works else ["auth_required"])


@pytest.mark.parametrize("auth_method", ["", "wrong"])
def test_missing_login_names_the_command_and_the_methods(auth_method):
    reply(agent := initialized(auth_method=auth_method), **SIGNED_OUT)
    if auth_method:
        reply(agent, error={"code": -32602, "message": "No such method"})
    (lost,) = agent.reports
    assert lost.problem.reason == "auth_required" and "Run `mine login`" in lost.problem.message
    assert lost.problem.message.endswith("it offers: `key` (A key).")


def test_form_is_a_question_that_is_answered_once_and_a_link_is_refused():
    agent = opened()
    for id, params in enumerate([FORM, FORM, {"mode": "url", "message": "Go", "url": "u"}]):
        agent.hear({"id": id, "method": "elicitation/create", "params": params})
    first, second = agent.of(Questioned)
    for _ in range(2):
        agent.obey(Respond(first.ref, "accept", {"a": 1}))
    agent.hear({"method": "$/cancel_request", "params": {"requestId": 1}})
    refused, answered = agent.written[2:]
    assert refused["error"] and answered["result"] == {"action": "accept", "content": {"a": 1}}
    assert agent.reports[-1] == Withdrawn(second.ref)


def test_question_during_a_replay_is_cancelled():
    agent = initialized(resume="s")
    agent.hear({"id": 0, "method": "elicitation/create", "params": FORM})
    assert agent.written[-1]["result"] == {"action": "cancel"} and not agent.of(Questioned)


def test_import_prefers_load_and_keeps_only_what_was_said():
    agent = initialized(resume="s", with_history=True)
    assert agent.written[-1]["method"] == "session/load"
    for name in ("user_message", "agent_thought", "agent_message", "tool", "agent_message"):
        update(
            agent,
            "tool_call" if name == "tool" else f"{name}_chunk",
            content=text_block(name),
            toolCallId="t",
        )
    reply(agent)
    user, before, after = agent.reports
    assert [user.role, before.role, after.role] == ["user", "agent", "agent"] and before.ref != after.ref
    assert agent.translator.wake()[-1].resumed


@pytest.mark.parametrize(("name", "counted"), [("mine", (60, 10)), ("@mistralai/mistral-vibe", (30, 5))])
def test_tokens_add_up_beside_the_context_size(name, counted):
    agent = opened(name)
    update(agent, "usage_update", used=7, size=9)
    for input_tokens in (10, 30):
        agent.obey(Prompt("t", []))
        usage = {"inputTokens": input_tokens, "cachedReadTokens": 20, "outputTokens": 5, "totalTokens": 35}
        reply(agent, {"stopReason": "end_turn", "usage": usage})
    assert agent.reports[-2] == events.Usage(7, 9, None, *counted)


def test_agent_that_counts_all_turns_is_not_counted_twice_after_a_resume():
    agent = initialized("@mistralai/mistral-vibe", resume="s", usage=events.Usage(1, 9, None, 100, 5))
    reply(agent)
    agent.translator.wake()
    update(agent, "usage_update", used=7, size=9)
    agent.obey(Prompt("t", []))
    reply(agent, {"stopReason": "end_turn", "usage": {"inputTokens": 200, "outputTokens": 10}})
    assert agent.of(events.Usage) == [events.Usage(7, 9, None, 100, 5), events.Usage(7, 9, None, 200, 10)]


def test_pis_totals_are_asked_for_and_hidden_and_its_turn_ends_after_them():
    def totals(read, written, cost):
        tokens = f"in {read}, out {written}, cache read 0, cache write 0, total {read + written}"
        text = f"Session: s\nMessages: 2\nCost: {cost}\nTokens: {tokens}"
        update(agent, "agent_message_chunk", content=text_block(text))
        reply(agent, {"stopReason": "end_turn"})

    agent = opened("pi-acp")
    totals(5000, 50, 1)
    agent.obey(Prompt("t", []))
    update(agent, "agent_message_chunk", content=text_block("Hello."))
    reply(agent, {"stopReason": "end_turn"})
    assert not agent.of(Finished)
    totals(5100, 55, 1.25)
    usage = events.Usage(None, None, {"amount": 0.25, "currency": "USD"}, 100, 5)
    assert (agent.said(), agent.reports[-2:]) == ("Hello.", [usage, Finished("t", "end_turn")])


def test_claude_adapters_own_messages_give_each_request_once_and_a_limit_that_its_updates_leave_out():
    def claude_says(**message):
        agent.hear({"method": "_claude/sdkMessage", "params": {"message": message}})

    agent = opened("@agentclientprotocol/claude-agent-acp")
    agent.obey(Prompt("t", []))
    for id, parent in ("a", None), ("a", None), ("b", "a call"):
        claude_says(message={"id": id, "usage": {"input_tokens": 100}}, parent_tool_use_id=parent)
    update(agent, "usage_update", used=130, size=900)
    assert agent.reports[-1] == events.Usage(130, 900, None, 200, 30)
    claude_says(rate_limit_info={"status": "rejected", "resetsAt": 2000})
    reply(agent, error={"code": -32603, "message": "Later", "data": {"errorKind": "rate_limit"}})
    assert agent.reports[-1].error.resets_at == 2000


def test_request_that_the_codex_adapter_repeats_is_counted_once():
    agent = opened("@agentclientprotocol/codex-acp")
    agent.obey(Prompt("t", []))
    for used in (100, 100, 200, 200, 200):
        update(agent, "usage_update", used=used, size=900)
    assert agent.reports[-1].input_tokens == 100


def test_closing_updates_own_content_follows_the_terminal_output():
    agent = opened()
    update(agent, "tool_call_update", toolCallId="t", _meta={"terminal_output": {"data": "abc"}})
    update(agent, "tool_call_update", toolCallId="t", status="failed", content=[text_content("timed out")])
    assert agent.reports[-1].call["content"] == [text_content("abc"), text_content("timed out")]


def test_terminal_output_becomes_content():
    agent = opened()
    for data in ("a", "b"):
        update(agent, "tool_call_update", toolCallId="t", _meta={"terminal_output": {"data": data * 3000}})
    update(agent, "tool_call_update", toolCallId="t", status="completed")
    assert [len(report.call["content"][0]["content"]["text"]) for report in agent.reports] == [
        2048,
        2048,
        6000,
    ]
    assert not any(report.call.get("meta") for report in agent.reports)


def test_one_agents_habits_are_not_read_into_anothers_words():
    for name, kind in [("gemini-cli", events.Notice), ("mine", Chunk)]:
        update(agent := opened(name), "agent_thought_chunk", content=text_block("[Retry 1/10] Overloaded"))
        assert [type(report) for report in agent.reports] == [kind]
