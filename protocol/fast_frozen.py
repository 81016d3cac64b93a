"""`fast_frozen` is `attrs.frozen`, enforced by the type checker alone.

A run-time check makes an object three times as slow to build. That would be a fifth of the cost of
relaying a tool call, so the few classes that are built for every line of output use `fast_frozen`.
"""

from functools import partial
from typing import TYPE_CHECKING

import attrs

__all__ = ["fast_frozen"]

if TYPE_CHECKING:
    from attrs import frozen as fast_frozen
else:
    fast_frozen = partial(attrs.define, unsafe_hash=True)
