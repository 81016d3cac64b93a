"""What a session's children mean for it: its spending, its approval level and its process slot."""

from contextlib import AbstractContextManager, suppress

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import Refused
from ...protocol.text import JsonObject
from .supervisor import Supervisor

#: Each level allows more than the one before it.
_LEVELS = ("none", "ask", "reads", "edits", "all")


class Children:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._journal = supervisor.resources.journal
        self.tables = self._journal.delegation

    def are_awaited(self, session_id: str) -> bool:
        """Whether a child's result has yet to reach the session, and can: a held queue takes no result."""
        return any(
            task.state == "awaited" for task in self.tables.tasks(session_id)
        ) and not self.queue_is_held(session_id)

    def next_result_turn(self, session_id: str, after: str) -> str | None:
        """The first turn after this one that gives the session a child's result."""
        key = self.tables.next_result_key(session_id, after)
        queued = self._journal.find(session_id, "key", key) if key else None
        return queued.turn_id if queued else None

    def queue_is_held(self, session_id: str) -> bool:
        """Unlike `Session.queue_held`, this is true of an empty queue too."""
        return self._supervisor.state(session_id, with_tools=False).queue_held

    def config(self, session_id: str) -> JsonObject:
        """The options that were chosen for the session, which a child of the same provider starts with."""
        return self._supervisor.state(session_id, with_tools=False).profile.chosen

    def usages(self, session_id: str) -> list[events.Usage | None]:
        """The usage of each descendant whose record can be read."""
        found = []
        for child in self.tables.descendants(session_id):
            with suppress(Refused):
                found.append(self._supervisor.state(child, with_tools=False).usage)
        return found

    async def cap_level(self, session_id: str, level: m.Approve) -> None:
        """Lower each descendant that approves more than this."""
        for child in self.tables.descendants(session_id):
            with self._supervisor.containing(child):
                approve = self._supervisor.state(child, with_tools=False).profile.approve
                if _LEVELS.index(approve) > _LEVELS.index(level):
                    await self._supervisor.ask(child, m.SessionConfigure(child, approve=level)).wait()

    def waiting(self, session_id: str) -> AbstractContextManager[None]:
        """During the block, the session leaves its place under `max_processes` to others."""
        return self._supervisor.resources.process_slots.lending(session_id)

    def announce(self, session_id: str) -> None:
        """Tell the session's watchers that something about its children has changed."""
        if self._journal.holds(session_id):
            self._journal.tell_observers(session_id)
