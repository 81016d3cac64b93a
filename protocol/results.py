"""The type of each method's result and of each notification. `methods` declares them, beside the methods."""

from typing import Any, get_args, get_origin

from .convert import Json
from .methods import *
from .methods import METHODS, Events, Gone, Method, Session


def _result_of(method: Any) -> object:
    bases = (base for cls in method.__mro__ for base in vars(cls).get("__orig_bases__", ()))
    return next(get_args(base)[0] for base in bases if get_origin(base) is Method)


RESULTS: dict[type[Method[Any]], object] = {method: _result_of(method) for method in METHODS.values()}
NOTIFICATIONS: dict[str, object] = {"session.events": Events, "session.changed": Json[Session] | Gone}
