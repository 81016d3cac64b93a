import json

import pytest

from support.model_server import Say, call
from turnkeeper.providers.model.tools.arguments import coerce


@pytest.mark.parametrize(
    ("schema", "given", "taken"),
    [
        ({"type": "integer"}, ["10", " 10\n", 10.0, "10.0"], 10),
        ({"type": "number"}, ["1.5"], 1.5),
        ({"type": "boolean"}, ["false", "False", "FALSE", 0], False),
        ({"type": "string"}, [404], "404"),
        ({"type": ["integer", "null"]}, ["null"], None),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, ["3"], 3),
        ({"type": "array", "items": {"type": "integer"}}, ['["1", 2]', [1.0, "2"]], [1, 2]),
        ({"$ref": "#/$defs/Point"}, ['{"x": "1"}', {"x": "1"}], {"x": 1}),
    ],
)
def test_value_with_one_clear_meaning_is_converted(schema, given, taken):
    point = {"type": "object", "properties": {"x": {"type": "integer"}}}
    root = {"type": "object", "properties": {"a": schema}, "$defs": {"Point": point}}
    for value in given:
        assert json.dumps(coerce({"a": value}, root)) == json.dumps({"a": taken})


@pytest.mark.parametrize(
    ("schema", "given"),
    [
        ({"type": "integer"}, ["ten", "1.5", 1.5, True, "", "NaN", "1e999", "[" * 9999, "9" * 9999]),
        ({"type": "boolean"}, ["yes", 2]),
        ({"type": "string"}, ["10", 1.10, True, None, {"a": 1}]),
        ({"type": ["string", "integer"]}, ["10", 10]),
        ({"anyOf": [{"type": "integer"}, {}]}, ["10"]),
        ({"$ref": "#/properties/a"}, ["10"]),
        (True, ["10"]),
    ],
)
def test_value_that_fits_or_is_unclear_is_left_alone(schema, given):
    for value in given:
        assert coerce({"a": value}, {"type": "object", "properties": {"a": schema}})["a"] is value


@pytest.mark.trio
@pytest.mark.parametrize("api", ["openai"])
async def test_approval_shows_the_arguments_that_will_be_used(rig):
    (rig.cwd / "7").write_text("1 1")
    arguments = {"path": 7, "old_string": 1, "new_string": "2", "replace_all": "true"}
    await rig.prompt(Say((*call("edit")[:3], json.dumps(json.dumps(arguments)))))
    assert rig.asked[0]["rawInput"] == {
        "path": "7",
        "old_string": "1",
        "new_string": "2",
        "replace_all": True,
    }
    assert (rig.cwd / "7").read_text() == "2 2"


@pytest.mark.trio
@pytest.mark.parametrize("api", ["openai"])
async def test_optional_number_given_as_a_word_for_nothing_is_not_given(rig):
    (rig.cwd / "null").write_text("text")
    await rig.prompt(Say(call("read", path="null", offset="", limit="null")))
    assert rig.results == ["1\ttext"]
