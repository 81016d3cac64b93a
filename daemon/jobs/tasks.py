"""The tasks whose results are owed, and what this daemon is doing with each of them right now.

A result reaches its caller in one of two ways, and its task is closed only afterwards:

    by `wait`     It is claimed in memory and sent. The caller's bridge passes it on, and then confirms it.
    as a prompt   The prompt's key is made from the task's, so the parent's events show that it was given.

A claim dies with the daemon. The bridge then either asks again or confirms again, as soon as it has
reconnected. So a new daemon holds back its prompts for a moment.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from weakref import WeakValueDictionary

import trio

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import NotFound
from ..sessions.api import Damaged, Sessions, Task
from . import results
from .values import Child

#: How long a new daemon gives the bridges to reconnect, and to repeat what the last one left unanswered.
RECONNECT_SECONDS = 5


class Tasks:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self.tables = sessions.delegation
        #: By key: the tasks whose prompts are on their way to the child.
        self.starting: dict[str, Task] = {}
        #: The keys of the tasks whose results are on their way to the caller.
        self.claimed: set[str] = set()
        #: How many calls of `wait` each caller has under way.
        self.waits = Counter[str]()
        self._reconnected_at = trio.current_time() + RECONNECT_SECONDS
        self._followers: dict[str, set[str]] = {}
        self._changes = WeakValueDictionary[str, trio.Event]()

    def follow(self, session_id: str, others: Iterable[str]) -> None:
        """Wake the session once, when one of the others next changes and has no open job."""
        for other in others:
            self._followers.setdefault(other, set()).add(session_id)

    def wake_followers(self, session_id: str) -> None:
        if session_id in self._followers:
            state = self._sessions.state(session_id) if self._sessions.exists(session_id) else None
            if not (state and state.profile.open_job):
                self.wake(*self._followers.pop(session_id))

    def next_change(self, caller: str) -> trio.Event:
        """Set when the caller, its tasks or a descendant changes. Get it before reading, to miss nothing."""
        return self._changes.setdefault(caller, trio.Event())

    async def wait(self, change: trio.Event, seconds: float) -> None:
        """Wait for the change, the seconds, or the end of the bridges' time to reconnect."""
        # Wait at least 1 ms, or the caller would spin while the wall clock is a hair behind Trio's.
        with trio.move_on_after(max(min(seconds, self.reconnecting or seconds), 0.001)):
            await change.wait()

    def wake(self, *callers: str) -> None:
        """With no argument, wakes all."""
        for caller in callers or list(self._changes):
            if (change := self._changes.pop(caller, None)) is not None:
                change.set()

    def changed(self, caller: str) -> None:
        self.wake(caller)
        self._sessions.announce(caller)

    @property
    def reconnecting(self) -> float:
        """For how many more seconds the bridges may be on their way back."""
        return max(self._reconnected_at - trio.current_time(), 0)

    def owed(self, caller: str) -> list[Task]:
        """The caller's tasks whose results have not been given, and are not being given."""
        taken = ("claimed", "queued", "heard")
        return [task for task in self.tables.tasks(caller) if self.describe(task).progress not in taken]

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
            return not self.reconnecting
        try:
            child = self._sessions.state(task.child)
        except Damaged:
            return True
        return not (child.working and child.profile.job and child.profile.job.job_id == job_id)

    def describe(self, task: Task, stops: float = 0) -> Child:
        """`stops` is how many times the caller has been stopped by now."""
        stopped = task.state == "stopping" or task.stops < stops
        match self.last_prompt(task)[1]:
            case events.TurnEnded(delivered=True):
                return Child(task.key, "heard")
            case events.TurnEnded("cancelled"):
                stopped = True
            case events.TurnQueued():
                return Child(task.key, "queued", stopped)
        if task.key in self.starting:
            return Child(task.key, "starting", stopped)
        if task.key in self.claimed:
            return Child(task.key, "claimed", stopped)
        return Child(task.key, "finished" if self.is_finished(task) else "working", stopped)

    def last_prompt(self, task: Task) -> tuple[str, events.Body | None]:
        """A result's prompt is sent again if it never reached the agent, each time with a new key.

        Returns the next key, and the latest such prompt's `turn.ended`, or else its `turn.queued`.
        """
        latest = None
        for number in itertools.count(1):
            if not (queued := self._sessions.find(task.caller, "key", key := f"result:{task.key}:{number}")):
                break
            latest = (self._sessions.find(task.caller, "turn.ended", queued.turn_id or "") or queued).body
        return key, latest

    def with_keys(self, caller: str, keys: Collection[str]) -> list[Task]:
        return [task for task in self.tables.tasks(caller) if task.key in keys]

    async def forget(self, caller: str, keys: Collection[str]) -> None:
        """Close these tasks, since the caller has their results."""
        await self.tables.close(self.with_keys(caller, keys))
        self.changed(caller)

    async def stop(self, caller: str, keys: Collection[str]) -> None:
        """Stop the children that still work on these tasks. The results are kept for a `wait`."""
        for task in self.with_keys(caller, keys):
            if not self.is_finished(task):
                await self.stop_child(task.child)
            if task.key not in self.starting:  # A start that is being repeated comes after that Stop.
                await self.tables.move([task], "kept")

    async def stop_child(self, child: str) -> None:
        """Returns once the Stop is stored. The child's own children follow."""
        with suppress(NotFound, Damaged):
            await self._sessions.post(m.TurnCancel(child, all=True)).wait()
