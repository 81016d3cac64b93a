"""What each group of the journal's tables builds on."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from attrs import frozen

#: SQL, and the rows to run it with.
Statement: TypeAlias = tuple[str, Sequence[Sequence[object]]]


@frozen
class Tables:
    #: Takes SQL and its values, and returns the rows.
    _read: Callable[..., list[Any]]
    #: Commits the statements that it is given, together.
    _write: Callable[..., Awaitable[None]]
