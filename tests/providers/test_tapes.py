"""What both native translators make of their real agent's words. See `support.tapes`."""

import copy
import json
import random

import pytest

from support import tapes
from turnkeeper.protocol import events, forms
from turnkeeper.protocol.convert import from_json, to_json
from turnkeeper.providers.holder.messages import decode_reports, encode_reports
from turnkeeper.providers.interface import (
    Answer,
    Asked,
    Chunk,
    Finished,
    Lost,
    Noise,
    Opened,
    Questioned,
    Respond,
    SubagentSaid,
    ToolUpdate,
)

native = pytest.mark.parametrize("name", ["claude", "codex"])


def endings(player):
    return {end.turn_id: end.error.reason if end.error else end.stop_reason for end in player.of(Finished)}


@pytest.mark.parametrize("tape", tapes.names())
def test_we_still_write_what_the_real_agent_took_and_end_each_turn_once(tape):
    rows, player = tapes.load(tape), tapes.play(tape)
    assert player.written == [row["wrote"] for row in rows if "wrote" in row]
    prompted = [row["fields"]["turn_id"] for row in rows if row.get("order") == "Prompt"]
    assert [end.turn_id for end in player.of(Finished)] == prompted
    assert not player.of(events.Raw | Noise)


@native
def test_text_comes_once_with_thinking_a_plan_and_usage(name):
    player = tapes.play(f"{name}-work")
    assert player.said() == "Hello there. It ran. So be it. Edited. Planned. Thanks."
    assert player.said("thought") == "Hmm." and set(endings(player).values()) == {"end_turn"}
    assert player.of(events.Plan) == [
        events.Plan([{"content": "Look", "priority": "medium", "status": "pending"}])
    ]
    first = player.of(events.Usage)[0]
    assert (first.used, first.input_tokens, first.output_tokens) == (105, 100, 5)
    assert "compact" in [command["name"] for command in player.of(events.Commands)[0].available_commands]


@native
def test_text_that_was_never_streamed_is_not_lost(name):
    rows = [row for row in tapes.load(f"{name}-work") if "delta" not in json.dumps(row).lower()]
    player = tapes.play(f"{name}-work", rows)
    assert (player.said(), player.said("thought")) == (tapes.play(f"{name}-work").said(), "Hmm.")


@native
def test_tools_have_titles_kinds_diffs_and_results(name):
    player = tapes.play(f"{name}-work")
    begun = {update.call["title"]: update for update in player.of(ToolUpdate) if update.begins}
    last = {update.ref: update for update in player.of(ToolUpdate)}
    asked = [
        (title, one.call["kind"], last[one.ref].status)
        for title, one in begun.items()
        if any(a.tool.ref == one.ref for a in player.of(Asked))
    ]
    assert asked == [
        ("touch b && echo hi", "execute", "completed"),
        ("touch c", "execute", "failed"),
        ("Edit a.txt", "edit", "completed"),
    ]
    assert last[begun["touch b && echo hi"].ref].call["content"][0]["content"]["text"].strip() == "hi"
    diff = {"type": "diff", "path": "/tape/project/a.txt", "oldText": "old\n", "newText": "new\n"}
    assert begun["Edit a.txt"].call["content"] == [diff]


@native
def test_question_is_a_form_with_room_for_other_words(name):
    (question,) = tapes.play(f"{name}-work").of(Questioned)
    assert question.message == "Which colour?"
    assert forms.choices(forms.fields(question.schema)["answer1"]) == [("Red", "Red"), ("Blue", "Blue")]
    assert forms.objection(question.schema, {"other1": "Teal"}) is None


@native
def test_every_kind_of_cancel_is_confirmed(name):
    assert list(endings(tapes.play(f"{name}-stop")).values()) == [*["cancelled"] * 4, "end_turn"]


@pytest.mark.parametrize("name", ["claude", "codex", "codex-acp", "pi"])
def test_api_error_is_a_failure_and_a_retry_is_a_notice_and_neither_is_text(name):
    player = tapes.play(f"{name}-errors")
    assert (endings(player)["refused"], endings(player)["retried"]) == ("agent_error", "end_turn")
    assert player.said() == "Recovered." and any(n.code == "retry" for n in player.of(events.Notice))


@native
def test_missing_or_rejected_login_names_the_command_to_run(name):
    missing, rejected = (tapes.play(f"{name}-{title}").reports[-1] for title in ("anonymous", "errors"))
    for problem in (missing.problem if isinstance(missing, Lost) else missing.error, rejected.error):
        assert problem.reason == "auth_required" and f"Run `{name} login`" in problem.message


@native
def test_subagent_shows_its_tools_but_neither_speaks_nor_ends_the_turn(name):
    player = tapes.play(f"{name}-subagent")
    assert player.said() == "Mine." and isinstance(player.reports[-1], Finished)
    (said,) = player.of(SubagentSaid)
    call = next(update for update in player.of(ToolUpdate) if update.ref == said.ref).call
    assert (said.title, said.text) == (call["title"], "The subagent's words.")
    assert "touch b" in [asked.tool.call["title"] for asked in player.of(Asked)]


def test_forgotten_conversation_is_a_refusal():
    (lost,) = tapes.play("claude-forgotten").of(Lost)
    (opened,) = tapes.play("codex-forgotten").of(Opened)
    assert lost.refused and not opened.resumed and "no rollout found" in opened.refusal


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("claude", {"type": "hologram", "x": 1}),
        ("claude", {"type": "system", "subtype": "hologram"}),
        ("codex", {"method": "hologram/shown", "params": {"x": 1}}),
        ("pi", {"method": "hologram/shown", "params": {"x": 1}}),
    ],
)
def test_unknown_message_is_kept_and_breaks_nothing(name, message):
    first, *rows = tapes.load(f"{name}-errors")
    player = tapes.play(f"{name}-errors", [first, *(r for row in rows for r in (row, {"heard": message}))])
    assert player.of(events.Raw) == [events.Raw(message)] * len(rows)
    assert [r for r in player.reports if r != events.Raw(message)] == tapes.play(f"{name}-errors").reports


def _places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from _places(item)


def _damaged(message, chance):
    holder, key = chance.choice(list(_places(message := copy.deepcopy(message))))
    holder[key] = chance.choice([None, True, 7, -0.5, "", "x", [], [None], [{}], {}, {"type": []}])
    if chance.random() < 0.1:
        del holder[key]
    return message


def _hear_and_answer(player, message, chance):
    for report in player.hear(message):
        if isinstance(report, Asked):
            player.obey(Answer(report.ref, chance.choice(report.options)["optionId"]))
        elif isinstance(report, Questioned):
            player.obey(Respond(report.ref, "accept", {"answer1": "Red"}))


@pytest.mark.parametrize("tape", tapes.names())
def test_no_damaged_field_raises_or_makes_an_unreadable_event_or_ends_a_turn_twice(tape):
    chance, rows = random.Random(tape), tapes.load(tape)
    for _ in range(12):
        player = tapes.play(tape, rows[:1])
        for row in rows[1:]:
            if heard := row.get("heard"):
                # Only the first reply to a request is read, so most must be left whole.
                reply = "method" not in heard and heard.get("type") in (None, "control_response")
                for _ in range(chance.random() < 0.3 if reply else 2):
                    _hear_and_answer(player, _damaged(heard, chance), chance)
                _hear_and_answer(player, heard, chance)
            elif row.get("order") not in ("Answer", "Respond"):
                player.play([row])
        assert len(player.of(Finished)) == len(endings(player))
        reports = [report for report in player.reports if not isinstance(report, Noise)]
        assert decode_reports(encode_reports(reports)) == reports
        for report in player.reports:
            body = events.Call(**report.call) if isinstance(report, ToolUpdate) else report
            if isinstance(body, events.Call | events.Body):
                assert from_json(to_json(body), type(body)) == body
            assert not isinstance(report, Chunk) or isinstance(report.content["text"], str)


@pytest.mark.parametrize(
    ("name", "message", "code"),
    [
        ("claude", {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected"}}, "usage_limit"),
        ("claude", {"type": "conversation_reset"}, "cleared"),
        ("claude", {"type": "system", "subtype": "notification", "text": "Mine"}, None),
        ("codex", {"method": "model/rerouted", "params": {"toModel": "m"}}, "rerouted"),
        (
            "codex",
            {"method": "mcpServer/startupStatus/updated", "params": {"status": "failed", "name": "n"}},
            "mcp_failed",
        ),
        ("codex", {"method": "warning", "params": {"message": "Mine"}}, None),
    ],
)
def test_notice_has_a_code_unless_it_is_in_the_agents_own_words(name, message, code):
    player = tapes.opened(f"{name}-work")
    player.hear(message)
    assert [notice.code for notice in player.of(events.Notice)] == [code]
