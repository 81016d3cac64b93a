import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.model_rules import check, sign
from turnkeeper.protocol.text import dumps
from turnkeeper.providers.model import compaction
from turnkeeper.providers.model.apis import anthropic, openai, responses
from turnkeeper.providers.model.apis.reply import Question
from turnkeeper.providers.model.history import Assistant, Call, Result, Text, Thinking, User
from turnkeeper.providers.model.repair import repair
from turnkeeper.providers.model.settings import Settings

U = User((Text("u"),))
SAID = Assistant((Text("a"),))


def calls(*ids):
    return Assistant(tuple(Call(id, "bash", {}) for id in ids))


def result(id, text="real"):
    return Result(id, (Text(text),))


def mend(history, started=()):
    return repair(history, started, lambda made_up: made_up)


def outline(history):
    return [
        item.synthetic or item.parts[0].text if isinstance(item, Result) else type(item).__name__[0]
        for item in history
    ]


def assert_valid(history):
    for name, api in (("anthropic", anthropic), ("openai", openai), ("responses", responses)):
        check(
            name,
            dumps(api.request(Settings(name, ""), "", Question("m", "system", history, [])).body).encode(),
        )


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([U, calls("a")], ["U", "A", "never_ran"]),
        ([U, calls("started")], ["U", "A", "may_have_run"]),
        ([U, calls("a"), U, SAID, U], ["U", "A", "never_ran", "U", "A", "U"]),
        ([U, calls("a", "b", "started")], ["U", "A", "never_ran", "never_ran", "may_have_run"]),
        ([U, calls("a", "b", "c"), result("b")], ["U", "A", "never_ran", "real", "never_ran"]),
        ([U, result("a"), SAID, result("b"), U], ["U", "A", "U"]),
        ([U, calls("a"), result("a", "1"), result("a", "2")], ["U", "A", "1"]),
        ([U, calls("a"), U, result("a")], ["U", "A", "real", "U"]),
        ([U, calls("a"), result("a", "1"), U, calls("a"), result("a", "2")], ["U", "A", "1", "U", "A", "2"]),
        ([U, calls("a"), U, calls("a"), result("a")], ["U", "A", "never_ran", "U", "A", "real"]),
        ([U, Assistant(()), Assistant((Thinking("m", {}), Text(" "))), U], ["U", "U"]),
    ],
)
def test_each_kind_of_poison(history, expected):
    repaired = mend(history, {"started"})
    assert outline(repaired) == expected
    assert_valid(repaired)


IDS = st.sampled_from(["a", "b", "", "functions.bash:0", "x" * 41])
TEXTS = st.sampled_from(["", " \n", "words", "\ud800", "é" * 900]).map(Text)
THOUGHTS = st.sampled_from(
    [
        Thinking(model, block)
        for model in "mn"
        for block in (
            {"type": "thinking", "thinking": "", "signature": sign(model, "")},
            {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": sign(model, "")},
            {"reasoning_content": "hm " * 900},
        )
    ]
)
CALLS = st.builds(Call, IDS, st.sampled_from(["bash", "", "a b"]), st.sampled_from([{}, {"a": "x" * 900}]))
#: The Responses API ties each item, by its id, to the reasoning before it.
ITEMS = st.sampled_from(
    [
        Thinking("m", {"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": sign("m", "")}),
        Thinking(
            "m", {"type": "reasoning", "summary": [], "encrypted_content": sign("m", ""), "a": "x" * 3000}
        ),
        Text("words", {"id": "msg"}),
        Text(" ", {"id": "msg"}),
        Call("a", "bash", {"a": "x" * 900}, {"id": "fc"}),
        Call("functions.bash:0", "bash", {}, {"id": "fc"}),
    ]
)
HISTORIES = st.lists(
    st.builds(User, st.lists(TEXTS, max_size=2).map(tuple))
    | st.builds(Assistant, st.lists(ITEMS, max_size=4).map(tuple), st.just("responses"), st.just("m"))
    | st.builds(Assistant, st.lists(TEXTS | THOUGHTS | CALLS, max_size=4).map(tuple))
    | st.builds(Result, IDS, st.lists(TEXTS, max_size=2).map(tuple), st.booleans()),
    max_size=10,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(HISTORIES)
def test_any_history_is_made_valid_without_being_changed_and_valid_history_is_left_alone(history):
    before = copy.deepcopy(history)
    repaired = mend([*history, U])
    assert_valid(repaired)
    assert history == before
    assert mend(repaired) == repaired
    # So ids are stable: what is added later does not change how the earlier part is repaired.
    assert mend([*history, U, SAID, U])[: len(repaired)] == repaired


@settings(max_examples=200, derandomize=True, deadline=None)
@given(HISTORIES, st.integers(200, 2000))
def test_compaction_fits_its_budget_and_parts_no_call_from_its_result(history, budget):
    history = mend([*history, U])
    smaller = compaction.compacted(history, compaction.split(history, budget // 3), "summary " * 2000, budget)
    smaller = compaction.squeeze(smaller, budget)
    assert_valid(smaller)
    assert mend(smaller) == smaller and smaller[-1] == U
    assert compaction.tokens(smaller) <= budget * 1.3
