"""What all sessions share."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from attrs import define, field

from ...providers.interface import Provider
from ...providers.pacing import Turnstile
from ...providers.process.forest import Forest
from ...providers.tail import Tail
from ..config import Supervision
from ..journal import Journal
from ..unattended.settings import Unattended
from .seats import Seats


@define
class Surroundings:
    """A reload replaces the parts that come from the config."""

    journal: Journal
    forest: Forest
    providers: Mapping[str, Provider]
    supervision: Supervision
    counters: Counter[str]
    #: Holds a folder for each session that keeps files with us.
    folders: Path
    seats: Seats = field(factory=Seats)
    unattended: Unattended = field(factory=Unattended)
    turnstile: Turnstile = field(factory=Turnstile)
    #: The stderr of each session's latest process, for as long as its actor is awake.
    tails: dict[str, Tail] = field(factory=dict)
