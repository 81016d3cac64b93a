"""A session's state, to and from its rows in the journal.

Each open tool call, approval and question, and each queued turn, is an item with a row of its own. So what
a step writes depends on what it changes, and not on how much is open.
"""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

import attrs

from ....protocol import text
from ....protocol.convert import UNWRITTEN, make_converter, tag_union
from ....protocol.limits import JSON_DEPTH
from ...store.journal import Item, Snapshot
from ..core.state import OpenApproval, OpenQuestion, OpenTool, Process, Profile, State, Turn

#: The dictionaries of `State` that are stored as items. An item's kind is its dictionary's name.
_KINDS = {"tools": OpenTool, "approvals": OpenApproval, "questions": OpenQuestion}
#: The item of a queued turn says which end of the queue the turn joined.
_FRONT, _BACK = '"front"', '"back"'

_converter = make_converter()
tag_union(_converter, Turn | None)
tag_union(_converter, Process | None)
# Observers are told whenever the activity is written. No description of a session shows its tool calls.
_observed = attrgetter(
    *(field.name for field in attrs.fields(State) if field.metadata != UNWRITTEN and field.name != "tools")
)


def _encode(value: object) -> str:
    return text.dumps(_converter.unstructure(value))


def _changed_items(kind: str, new: Mapping[str, object], old: Mapping[str, object]) -> Iterator[Item]:
    if new is old:
        return
    yield from (Item(kind, name, None) for name in old if name not in new)
    for name in [name for name, value in new.items() if value is not old.get(name)]:
        if (encoded := _encode(new[name])) != _encode(old.get(name)):
            yield Item(kind, name, encoded)


def _changed_queue(new: list[str], old: list[str]) -> Iterator[Item]:
    if new is old:
        return
    is_queued, was_queued = set(new), set(old)
    yield from (Item("queue", turn_id, None) for turn_id in was_queued - is_queued)
    first_kept = next((place for place, turn_id in enumerate(new) if turn_id in was_queued), 0)
    yield from (Item("queue", turn_id, _FRONT) for turn_id in reversed(new[:first_kept]))
    yield from (Item("queue", turn_id, _BACK) for turn_id in new[first_kept:] if turn_id not in was_queued)


def write(state: State, before: State | None = None) -> Snapshot:
    """With `before`, the parts that have not changed since are None, and so are left as they are stored."""
    before = before or State()
    same_profile = before.profile is state.profile
    same_activity = same_profile and _observed(state) == _observed(before)
    items = list(_changed_queue(state.queue, before.queue))
    for kind in _KINDS:
        items += _changed_items(kind, getattr(state, kind), getattr(before, kind))
    return Snapshot(
        label=state.label,
        dormant=state.dormant,
        profile=None if same_profile else _encode(state.profile),
        activity=None if same_activity else _encode(state),
        items=items,
    )


def read(profile: str, activity: str, seq: int, items: Iterable[Item]) -> State:
    """`items` must be in the order in which they were first written."""
    state = _converter.structure(text.loads(activity, 2 * JSON_DEPTH), State)
    state.profile = _converter.structure(text.loads(profile, 2 * JSON_DEPTH), Profile)
    state.seq = seq
    for kind, name, value in items:
        if kind == "queue":
            state.queue.insert(0 if value == _FRONT else len(state.queue), name)
        elif value is not None:
            getattr(state, kind)[name] = _converter.structure(text.loads(value, 2 * JSON_DEPTH), _KINDS[kind])
    return state
