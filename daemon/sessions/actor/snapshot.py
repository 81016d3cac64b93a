"""A session's state, to and from its rows in the journal.

Each open tool call, approval and question, and each queued turn, is an item with a row of its own. So what
a step writes depends on what it changes, and not on how much is open. Each field of a tool call is cut into
pieces, which are items too. So output that grows is written once, though each update holds all of it.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress, filterfalse, zip_longest
from operator import attrgetter, is_not
from typing import Any, get_args

import attrs

from ....protocol import text
from ....protocol.convert import make_converter, tag_union
from ....protocol.limits import JSON_DEPTH
from ....providers.interface import CLOSED, Order
from ...store.journal import Snapshot
from ...store.queries import Item
from ..core.queue import AS_ROWS, Condition
from ..core.state import HIDDEN, Deliver, OpenTool, Process, Profile, Send, State, Turn

#: The dictionaries of `State` that are stored as items. An item's kind is its dictionary's name.
_KINDS = {f.name: get_args(f.type)[1] for f in attrs.fields(State) if f.metadata == AS_ROWS}
#: The item of a queued turn says which end of the queue the turn joined.
_FRONT, _BACK = '"front"', '"back"'
_PIECE_CHARACTERS = 16 * 1024

# JSON has no infinity, so a timer that is not running is left out.
_converter = make_converter(omit=(None, math.inf, -math.inf))
for _union in (Turn | None, Process | None, Order, Deliver | Send):
    tag_union(_converter, _union)
_converter.register_unstructure_hook_func(lambda cls: cls == frozenset[str], sorted)
# No description of a session shows its tool calls.
_shown = attrgetter(
    "approvals", "questions", *(field.name for field in attrs.fields(State) if not field.metadata)
)
_hidden = attrgetter(*(field.name for field in attrs.fields(State) if field.metadata == HIDDEN))
_itemised = attrgetter("queue", *_KINDS)


def _encode(value: object) -> str:
    return text.dumps(_converter.unstructure(value))


def _replaced(new: Mapping[str, object], old: Mapping[str, object]) -> Iterable[str]:
    """The names in `new` whose values `old` does not share. This is quick for thousands of names."""
    return () if new is old else compress(new, map(is_not, new.values(), map(old.get, new)))


def _changed_items(kind: str, new: Mapping[str, object], old: Mapping[str, object]) -> Iterator[Item]:
    if old and not new:
        yield Item(kind, None, None)
    elif new is not old:
        yield from [Item(kind, name, None) for name in filterfalse(new.__contains__, old)]
    for name in _replaced(new, old):
        encoded = _encode(new[name])
        if name not in old or encoded != _encode(old[name]):
            yield Item(kind, name, encoded)


def _stored_fields(tool: OpenTool | None) -> Mapping[str, Any]:
    """Of a closed call, only the fields that no event has recorded yet are needed."""
    if tool is None:
        return {}
    return {name: tool.call[name] for name in tool.held} if tool.status in CLOSED else tool.call


def _pieces(fields: Mapping[str, Any], name: str) -> list[str]:
    if name not in fields:
        return []
    if len(whole := text.dumps(fields[name])) <= _PIECE_CHARACTERS:
        return [whole]
    return [whole[start : start + _PIECE_CHARACTERS] for start in range(0, len(whole), _PIECE_CHARACTERS)]


def _changed_calls(state: State, before: State) -> Iterator[Item]:
    if before.tools and not (state.tools or state.closed_tools):
        yield Item("calls", None, None)
        return
    new: dict[str, OpenTool] = {}
    old: dict[str, OpenTool] = {}
    for now, then in (state.tools, before.tools), (state.closed_tools, before.closed_tools):
        new |= {now[ref].id: now[ref] for ref in _replaced(now, then)}
        old |= {then[ref].id: then[ref] for ref in _replaced(then, now)}
    for tool_id in new | old:
        fields, earlier = _stored_fields(new.get(tool_id)), _stored_fields(old.get(tool_id))
        for name in {**fields, **earlier}:
            if name not in fields or name not in earlier or fields[name] is not earlier[name]:
                for n, (is_, was) in enumerate(zip_longest(_pieces(fields, name), _pieces(earlier, name))):
                    if is_ != was:
                        yield Item("calls", f"{tool_id} {name} {n}", is_)


def _changed_queue(new: list[str], old: list[str]) -> Iterator[Item]:
    if new is old:
        return
    was_queued = set(old)
    # The last run of old turns keeps its rows. Any that are ahead of it are removed, and join the front anew.
    end = max((place + 1 for place, turn_id in enumerate(new) if turn_id in was_queued), default=0)
    start = max((place + 1 for place in range(end) if new[place] not in was_queued), default=0)
    yield from (Item("queue", turn_id, None) for turn_id in was_queued.difference(new[start:end]))
    yield from (Item("queue", turn_id, _FRONT) for turn_id in reversed(new[:start]))
    yield from (Item("queue", turn_id, _BACK) for turn_id in new[end:])


def write(state: State, before: State | None = None) -> Snapshot:
    """With `before`, the parts that have not changed since are None, and so are left as they are stored."""
    before = before or State()
    same_profile = before.profile is state.profile
    shown = not same_profile or _shown(state) != _shown(before)
    items: list[Item] = []
    if any(map(is_not, _itemised(state), _itemised(before))):
        items += [*_changed_queue(state.queue.turns, before.queue.turns), *_changed_calls(state, before)]
        items += _changed_items("conditions", state.queue.conditions, before.queue.conditions)
        for kind in _KINDS:
            items += _changed_items(kind, getattr(state, kind), getattr(before, kind))
    return Snapshot(
        label=state.label,
        dormant=state.dormant,
        profile=None if same_profile else _encode(state.profile),
        activity=_encode(state) if shown or _hidden(state) != _hidden(before) else None,
        items=items,
        shown=shown,
        provider=None if same_profile else state.profile.provider,
        batch=None if state.batch == before.batch else state.batch,
    )


def read(profile: str, activity: str, seq: int, items: Iterable[Item], batch: int) -> State:
    """`items` must be in the order in which they were first written."""
    state = _converter.structure(text.loads(activity, 2 * JSON_DEPTH), State)
    state.profile = _converter.structure(text.loads(profile, 2 * JSON_DEPTH), Profile)
    state.seq, state.batch = seq, batch
    calls: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for kind, name, value in items:
        assert name is not None and value is not None
        if kind == "queue":
            state.queue.turns.insert(0 if value == _FRONT else len(state.queue.turns), name)
        elif kind == "conditions":
            state.queue.conditions[name] = _converter.structure(json.loads(value), Condition)
        elif kind == "calls":
            tool_id, field, _ = name.split()
            calls[tool_id][field].append(value)
        else:
            getattr(state, kind)[name] = _converter.structure(text.loads(value, 2 * JSON_DEPTH), _KINDS[kind])
    for tool in (*state.tools.values(), *state.closed_tools.values()):
        tool.call.update({field: json.loads("".join(pieces)) for field, pieces in calls[tool.id].items()})
    return state
