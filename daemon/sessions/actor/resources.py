"""What all sessions share."""

from collections import Counter
from pathlib import Path

from attrs import Factory, define, field

from ....protocol.errors import Problem
from ....protocol.home import Home
from ....providers.holder.pool import Holders
from ....providers.holder.remote_agent import RemoteAgent
from ....providers.process.manager import TreeManager
from ....providers.registry import Registry
from ...config import Safeguards, Supervision
from ...store.journal import Journal
from ...system.ports import Ports
from .process_slots import ProcessSlots


@define
class Resources:
    """A reload replaces the parts that come from the config."""

    journal: Journal
    #: For the daemon's own programs, such as git and hooks. Agents run in `holders`.
    trees: TreeManager
    holders: Holders
    providers: Registry
    supervision: Supervision
    counters: Counter[str]
    home: Home
    process_slots: ProcessSlots = field(factory=ProcessSlots)
    safeguards: Safeguards = field(factory=Safeguards)
    #: Each session's latest process, for as long as the session is awake.
    agents: dict[str, RemoteAgent] = field(factory=dict)
    #: For each session whose actor has failed, and cannot even record that: the cause.
    unrecorded: dict[str, Problem] = field(factory=dict)
    #: The console's address.
    console: str | None = None
    ports: Ports = Factory(lambda self: Ports(self.home.state_folder / "ports"), takes_self=True)

    def folder_of(self, session_id: str) -> Path:
        """The session's private folder, if it has one."""
        return self.home.sessions / session_id
