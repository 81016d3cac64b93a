"""A session's state, to and from its row in the journal."""

from functools import partial
from typing import Any, get_args

from ...protocol import text
from ...protocol.convert import make_converter
from ...protocol.limits import JSON_DEPTH
from ..journal import Snapshot
from .state import Process, Profile, State, Turn

_converter = make_converter()


def _write_variant(value: object) -> Any:
    return value and {"is": type(value).__name__, **_converter.unstructure(value)}


def _read_variant(union: Any, fields: Any, _: Any) -> Any:
    classes = {cls.__name__: cls for cls in get_args(union)}
    return fields and _converter.structure(fields, classes[fields["is"]])


for _union in (Turn, Process):
    _converter.register_unstructure_hook(_union | None, _write_variant)
    _converter.register_structure_hook(_union | None, partial(_read_variant, _union))


def write(state: State, before: State | None = None) -> Snapshot:
    """With `before`, the parts that have not changed since are None."""
    same_profile = before is not None and before.profile is state.profile
    activity = _converter.unstructure(state)
    same_activity = before is not None and same_profile and activity == _converter.unstructure(before)
    return Snapshot(
        label=state.label,
        dormant=state.dormant,
        profile=None if same_profile else text.dumps(_converter.unstructure(state.profile)),
        activity=None if same_activity else text.dumps(activity),
    )


def read(profile: str, activity: str, seq: int) -> State:
    state = _converter.structure(text.loads(activity, 2 * JSON_DEPTH), State)
    state.profile = _converter.structure(text.loads(profile, 2 * JSON_DEPTH), Profile)
    state.seq = seq
    return state
