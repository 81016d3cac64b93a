import pytest
import trio

from support.puppets import on_mock_clock, settle, staged
from turnkeeper.daemon.config import Safeguards
from turnkeeper.protocol.errors import Refused
from turnkeeper.protocol.methods import QuestionAnswer, TurnCancel

pytestmark = on_mock_clock

FORM = {
    "type": "object",
    "required": ["colour"],
    "properties": {
        "colour": {"type": "string", "oneOf": [{"const": "red", "title": "Red"}]},
        "sizes": {"type": "array", "items": {"enum": ["S", "M"]}, "maxItems": 1},
        "count": {"type": "integer", "minimum": 1},
    },
}


async def ask(stage):
    params = {"sessionId": "s", "mode": "form", "message": "Which?", "requestedSchema": FORM}
    stage.agent.send(id="q", method="elicitation/create", params=params)
    await settle()
    return stage.events.of("question.asked")[-1]["questionId"]


def heard(stage):
    return [message["result"] for message in stage.agent.heard if message.get("id") == "q"]


async def test_first_answer_wins_and_nothing_answers_for_a_person(tmp_path):
    async with staged(
        tmp_path, supervision={"stall_after": 1}, safeguards=Safeguards(approval_timeout=1)
    ) as stage:
        await stage.create(approve="all")
        await stage.prompted()
        question = await ask(stage)
        await trio.sleep(10_000)
        assert stage.state.label == "waiting" and not stage.events.of("notice")
        assert [await stage.call(QuestionAnswer, question, {"colour": "red"}) for _ in range(2)] == [
            False,
            True,
        ]
        with pytest.raises(Refused, match="answered already"):
            await stage.call(QuestionAnswer, question, action="decline")
        assert heard(stage) == [{"action": "accept", "content": {"colour": "red"}}]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ({}, "needs an answer for `colour`"),
        ({"colour": "blue"}, 'among "red"'),
        ({"colour": "red", "shade": 1}, "no field `shade`"),
        ({"colour": "red", "sizes": ["S", "M"]}, "at most 1 items"),
        ({"colour": "red", "count": True}, "whole number"),
        ({"colour": "red", "count": 0}, "at least 1"),
    ],
)
async def test_answer_that_does_not_fit_the_form_changes_nothing(stage, content, complaint):
    await stage.prompted()
    question = await ask(stage)
    with pytest.raises(Refused, match=complaint):
        await stage.call(QuestionAnswer, question, content)
    assert list(stage.state.questions) == [question] and not heard(stage)


@pytest.mark.parametrize("by", ["cancel", "agent", "daemon"])
async def test_question_lapses_as_an_approval_does(stage, by):
    await stage.prompted()
    question = await ask(stage)
    if by == "cancel":
        await stage.call(TurnCancel)
    elif by == "agent":
        stage.agent.send(method="$/cancel_request", params={"requestId": "q"})
    else:
        stage.agent.exit()
    await trio.sleep(1)
    assert stage.events.of("question.resolved", action="cancel", by=by)
    assert heard(stage) == ([] if by == "daemon" else [{"action": "cancel"}])
    with pytest.raises(Refused, match="has lapsed"):
        await stage.call(QuestionAnswer, question, {"colour": "red"})
