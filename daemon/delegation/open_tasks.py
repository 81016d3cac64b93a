"""The tasks whose results are owed, and what this daemon is doing with each of them right now.

A result reaches its caller in one of two ways, and its task is closed only afterwards:

    by `wait`     It is claimed in memory and sent. The caller's bridge passes it on, and then confirms it.
    as a prompt   The prompt's key is made from the task's, so the parent's events show that it was given.

A claim dies with the daemon. The bridge then either asks again or confirms again, as soon as it has
reconnected. So a new daemon holds back its prompts for a moment.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import trio
from attrs import define, field

from ...protocol import events
from ...protocol.jobs import RESULT_KEYS
from ..sessions.api import Sessions, Task
from . import results

#: How long a new daemon gives the bridges to reconnect, and to repeat what the last one left unanswered.
RECONNECT_SECONDS = 5


@define(eq=False)
class Watch:
    """Notices every change to a caller, and to the sessions that it has been told to follow."""

    caller: str
    followed: Collection[str] = ()
    changed: trio.Event = field(factory=trio.Event)

    async def next_change(self, deadline: float) -> None:
        with trio.move_on_at(deadline):
            await self.changed.wait()
        self.changed = trio.Event()


class OpenTasks:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self.tables = sessions.children.tables
        #: By key: the tasks whose prompts are on their way to the child.
        self.starting: dict[str, Task] = {}
        #: The keys of the tasks whose results are on their way to the caller.
        self.claimed: set[str] = set()
        #: How many calls of `wait` each caller has under way.
        self.waits = Counter[str]()
        self.reconnected_at = trio.current_time() + RECONNECT_SECONDS
        self._watches: list[Watch] = []

    @contextmanager
    def watching(self, caller: str) -> Iterator[Watch]:
        self._watches.append(watch := Watch(caller))
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    def note_change(self, id: str) -> None:
        for watch in self._watches:
            if id == watch.caller or id in watch.followed:
                watch.changed.set()

    @property
    def next_deadline(self) -> float:
        """When something may change by the mere passing of time."""
        return self.reconnected_at if trio.current_time() < self.reconnected_at else float("inf")

    def owed(self, caller: str) -> list[Task]:
        """The caller's tasks whose results have not been given, and are not being given."""
        return [
            task
            for task in self.tables.tasks(caller)
            if task.key not in self.claimed and not self.prompted(task)
        ]

    def is_starting(self, child: str) -> bool:
        """Whether a prompt is on its way to the child. Its session may look idle, or not exist yet."""
        return any(task.child == child for task in self.starting.values())

    def is_finished(self, task: Task) -> bool:
        """Whether the task has its result."""
        if self.is_starting(task.child):
            return False
        if task.failure:
            return True
        if (job_id := results.job_of(self._sessions, task)) is None:
            # The child was deleted, or a daemon died while it started the task. The bridge may ask again.
            return trio.current_time() >= self.reconnected_at
        child = self._sessions.get(task.child)
        return not (child.job and child.job.job_id == job_id and results.is_working(child))

    # A result as a prompt

    def _attempts(self, task: Task) -> Iterator[tuple[str, events.Event | None]]:
        """The key of each attempt to give the result as a prompt, with its `turn.queued` if it was made."""
        for number in itertools.count(1):
            yield (
                (key := f"{RESULT_KEYS}{task.key}:{number}"),
                (queued := self._sessions.find(task.caller, "key", key)),
            )
            if queued is None:
                return

    def next_prompt_key(self, task: Task) -> str:
        return list(self._attempts(task))[-1][0]

    def last_prompt(self, task: Task) -> events.TurnQueued | events.TurnEnded | None:
        """The latest attempt's `turn.ended`, or its `turn.queued` while the turn lasts."""
        made = [queued for _, queued in self._attempts(task) if queued]
        if not made:
            return None
        latest = self._sessions.find(task.caller, "turn.ended", made[-1].turn_id or "") or made[-1]
        return latest.body if isinstance(latest.body, events.TurnQueued | events.TurnEnded) else None

    def prompted(self, task: Task) -> bool:
        """Whether the parent's agent has been given the result as a prompt, or is about to be."""
        prompt = self.last_prompt(task)
        return prompt.delivered if isinstance(prompt, events.TurnEnded) else prompt is not None
