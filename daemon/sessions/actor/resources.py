"""What all sessions share."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from attrs import define, field

from ....protocol.errors import Problem
from ....providers.interface import Provider
from ....providers.link.pacing import ReadScheduler
from ....providers.process.manager import TreeManager
from ....providers.tail import Tail
from ...config import Supervision, Unattended
from ...store.journal import Journal
from .process_slots import ProcessSlots


@define
class Resources:
    """A reload replaces the parts that come from the config."""

    journal: Journal
    trees: TreeManager
    providers: Mapping[str, Provider]
    supervision: Supervision
    counters: Counter[str]
    #: Holds the private folder of each session that has one.
    folders: Path
    process_slots: ProcessSlots = field(factory=ProcessSlots)
    unattended: Unattended = field(factory=Unattended)
    read_scheduler: ReadScheduler = field(factory=ReadScheduler)
    #: The stderr of each session's latest process, for as long as its actor is awake.
    tails: dict[str, Tail] = field(factory=dict)
    #: For each session whose actor has failed, and cannot even record that: the cause.
    unrecorded: dict[str, Problem] = field(factory=dict)
