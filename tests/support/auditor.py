"""Compares what clients saw, what the journal holds and what agents did. It imports none of Turnkeeper."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import closing

CLOSED = ("completed", "failed", "cancelled")


def journal_of(path, session_id):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        rows = database.execute("SELECT body FROM events WHERE session = ? ORDER BY seq", [session_id])
        return [json.loads(body) for (body,) in rows]


def audit(testimony, events, prompts, effects, *, punctual, absences=(), noted=()):
    """`prompts` and `effects` are the agents' own records. Returns counts of what was checked.

    `prompts` includes the steering texts, but for those that came in a note, which are `noted`.
    `punctual` is for a clock that no load can disturb. It also checks what depends on timing.
    `absences` are the times, from and to, for which there was no daemon.
    """
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), "8: no gaps"
    for seen in testimony.seen:
        assert seen == events, "8: each client saw the journal, no more and no less"
    assert testimony.usable, "1: the session is not wedged"

    turns = defaultdict(list)
    for event in events:
        turns[event.get("turnId")].append(event)
    turns.pop(None, None)
    _audit_order(events)
    keys = {turn: own[0]["key"] for turn, own in turns.items()}
    accepted = [event for event in events if event["type"] in ("turn.queued", "turn.steered")]
    turn_of = {event["key"]: event["turnId"] for event in accepted}
    assert len(turn_of) == len(accepted), "9: a key makes one turn, or steers one"
    assert all(testimony.unrefused[key] for key in turn_of), "5: a refused prompt leaves no turn"
    for key, ids in testimony.turn_ids.items():
        assert ids == {turn_of.get(key)}, "8, 9: an accepted prompt is on disk, once"

    heard = Counter(map(_key_of, prompts))
    assert set(heard) <= set(turn_of) and set(heard.values()) <= {1}, "9: a prompt runs once"
    steering = _audit_steering(testimony, turns, heard, set(map(_key_of, noted)))
    said = Counter(_words(events))
    assert set(said.values()) <= {1}, "4: history appears once"
    for turn, own in turns.items():
        _audit_turn(own, keys[turn], testimony.scripts[keys[turn]], punctual, absences)
    _audit_approvals(testimony, events, Counter(effects))

    endings = [event for event in events if event["type"] == "turn.ended"]
    return (
        Counter(
            ["forced" if ended["forced"] else ended["outcome"] for ended in endings]
            + [event["context"] for event in events if event["type"] == "process.started"]
        )
        + steering
        + Counter(events=len(events), turns=len(turns), effects=len(effects))
    )


def _key_of(script):
    return json.loads(script)[0][1].partition(".")[0]


def _audit_steering(testimony, turns, heard, noted):
    steered, unread, totals = set(), set(), Counter()
    for own in turns.values():
        keys = {event["key"] for event in own if event["type"] == "turn.steered"}
        codes = {event.get("code") for event in own} & {"steer_unread", "steer_unconfirmed"}
        assert not keys or own[-1]["delivered"], "only a running turn is steered"
        if own[-1]["outcome"] == "completed" and not codes:
            assert keys <= set(heard), "a steered text reaches the agent, or a notice says why not"
        steered |= keys
        unread |= keys if "steer_unread" in codes else set()
        totals.update(codes)
    assert noted <= unread and noted.isdisjoint(heard), "9: a note has only texts that the agent never read"
    for key, told in testimony.steered.items():
        assert told == {key in steered}, "`steered` is true of a text that has no turn of its own"
    return totals + Counter(steered=len(steered), unsteered=len(testimony.steered.keys() - steered))


def _words(events):
    return "".join(event["content"]["text"] for event in events if event["type"] == "message").split(",")[:-1]


def _audit_order(events):
    slot = process = None
    for event in events:
        match event["type"]:
            case "turn.started":
                assert slot is None, "1: one turn at a time"
                slot = event["turnId"]
            case "turn.ended" if event["turnId"] == slot:
                slot = None
            case "process.started":
                assert process is None, "3: never two processes"
                process = event["generation"]
            case "process.exited":
                assert process == event["generation"]
                process = None
            case "message" | "tool" | "approval.requested":
                assert event.get("turnId") in (slot, None), "3: output is in the turn that holds the slot"
    assert slot is None and process is None


def _audit_turn(own, key, script, punctual, absences):
    types, ended = [event["type"] for event in own], own[-1]
    assert types[0] == "turn.queued" and types[-1] == "turn.ended", "1: a turn begins and ends"
    assert types.count("turn.queued") == types.count("turn.ended") == 1, "1: once"
    statuses = {
        event["toolId"]: event["status"] for event in own if event["type"] == "tool" and "status" in event
    }
    assert set(statuses.values()) <= set(CLOSED), "7: every call is closed"
    assert types.count("approval.requested") == types.count("approval.resolved"), (
        "6: no approval is left open"
    )
    assert ended.get("error", {}).get("reason") != "internal"
    words = [word for word in _words(own) if word.startswith(f"{key}.")]
    if ended["outcome"] == "completed":
        assert "turn.cancelling" not in types, "2: a cancelled turn is not called complete"
        assert words == [step[1][:-1] for step in script if step[0] == "say"], "8: its answer is whole"
    if punctual:
        keys = (f"{key}.", *(f"{event['key']}." for event in own if event["type"] == "turn.steered"))
        assert all(word.startswith(keys) for word in _words(own)), "3: nothing of an earlier turn is in it"
        if "turn.cancelling" in types and ended["outcome"] == "cancelled":
            stop = own[types.index("turn.cancelling")]
            # A daemon that comes back late first reads what the agent said meanwhile.
            returns = [end + 0.5 for start, end in absences if start <= ended["time"] and end >= stop["time"]]
            assert ended["time"] <= max([stop["deadline"], *returns]) + 0.5, "2: Stop is in time"


def _audit_approvals(testimony, events, effects):
    titles = {
        event["approvalId"]: event["title"] for event in events if event["type"] == "approval.requested"
    }
    resolved = [event for event in events if event["type"] == "approval.resolved"]
    answers = {event["approvalId"]: event["optionId"] for event in resolved}
    assert len(answers) == len(resolved) and answers.keys() == titles.keys(), "6: each is resolved once"
    for approval, options in testimony.accepted.items():
        assert options == {answers[approval]} and testimony.firsts[approval] <= 1, "6: the first answer wins"
    allowed = {titles[approval] for approval, option in answers.items() if option == "allow"}
    assert set(effects) <= allowed and set(effects.values()) <= {1}, (
        "6: a tool runs once, and only if allowed"
    )
    never_ran = {event["toolId"] for event in events if event.get("execution") == "never_ran"}
    assert not [e for e in events if e.get("toolId") in never_ran and e.get("title") in effects], (
        "7: it says which"
    )
