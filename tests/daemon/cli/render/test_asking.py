import pytest

from turnkeeper.daemon.cli.render import asking


@pytest.mark.parametrize("odd", [{"a": 1}, ["a"]])
def test_choice_that_is_no_plain_value_does_not_spoil_the_others(odd):
    field = {"type": "array", "items": {"enum": [odd, "b", "c"]}}
    assert asking.field_value(field, "b, 3") == ["b", "c"]
    assert asking.field_value(field, "1") == [odd]
