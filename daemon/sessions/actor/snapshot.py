"""A session's state, to and from its row in the journal."""

from operator import attrgetter

import attrs

from ....protocol import text
from ....protocol.convert import UNWRITTEN, make_converter, tag_union
from ....protocol.limits import JSON_DEPTH
from ...store.journal import Snapshot
from ..core.state import Process, Profile, State, Turn

_converter = make_converter()
tag_union(_converter, Turn | None)
tag_union(_converter, Process | None)
_written = attrgetter(*(field.name for field in attrs.fields(State) if field.metadata != UNWRITTEN))


def write(state: State, before: State | None = None) -> Snapshot:
    """With `before`, the parts that have not changed since are None."""
    same_profile = before is not None and before.profile is state.profile
    same_activity = same_profile and _written(state) == _written(before)
    return Snapshot(
        label=state.label,
        dormant=state.dormant,
        profile=None if same_profile else text.dumps(_converter.unstructure(state.profile)),
        activity=None if same_activity else text.dumps(_converter.unstructure(state)),
    )


def read(profile: str, activity: str, seq: int) -> State:
    state = _converter.structure(text.loads(activity, 2 * JSON_DEPTH), State)
    state.profile = _converter.structure(text.loads(profile, 2 * JSON_DEPTH), Profile)
    state.seq = seq
    return state
