import json

from turnkeeper.daemon.store.pages import Page


def test_a_call_that_an_earlier_version_stored_is_known_to_open_with_its_first_event():
    ids = ["tool-0123456789ab-1", "tool-0123456789ab-1", "imported-4-0"]
    bodies = [json.dumps({"seq": n, "time": 0, "type": "tool", "toolId": id}) for n, id in enumerate(ids, 1)]
    assert [event.body.opens for event in Page(bodies, 1, 3, more=False).events()] == [True, None, True]
