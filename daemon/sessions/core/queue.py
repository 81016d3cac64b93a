"""The prompts that wait for the turn slot. Every change to their order is made here."""

from collections.abc import Collection

from attrs import evolve, field, frozen

from ....protocol.convert import UNWRITTEN

#: Field metadata: the collection is stored as one row for each item, written only when the item changes.
AS_ROWS = {**UNWRITTEN, "as_rows": True}


@frozen
class Condition:
    """The ids of the turn and the job that must complete before a queued turn may start."""

    awaited: list[str]


@frozen
class Queue:
    turns: list[str] = field(factory=list, metadata=AS_ROWS)
    #: A failure has paused the queue until the next prompt. An empty queue can be held too.
    held: bool = False
    #: What each `ifCompleted` turn waits for, by the turn's id.
    conditions: dict[str, Condition] = field(factory=dict, metadata=AS_ROWS)
    #: An `ifCompleted` turn that arrives at an idle session runs only if the last turn or job succeeded.
    last_completed: bool = True
    #: The turns that were steering texts, and so have gone ahead of the others.
    unsteered: tuple[str, ...] = ()

    @property
    def runs(self) -> bool:
        """Whether a turn will start without another prompt."""
        return bool(self.turns) and not self.held

    @property
    def next(self) -> str | None:
        """The turn that may start now."""
        return self.turns[0] if self.runs and self.turns[0] not in self.conditions else None

    def paused(self) -> "Queue":
        return evolve(self, held=True)

    def released(self) -> "Queue":
        return evolve(self, held=False)

    def with_first(self, turn_id: str) -> "Queue":
        return evolve(self, turns=[turn_id, *self.turns])

    def with_last(self, turn_id: str, awaited: list[str]) -> "Queue":
        conditions = {**self.conditions, turn_id: Condition(awaited)} if awaited else self.conditions
        return evolve(self, turns=[*self.turns, turn_id], conditions=conditions)

    def awaiting(self, turn_id: str, id: str) -> "Queue":
        """The turn, if it is queued, must also wait until `id` is settled."""
        earlier = self.conditions.get(turn_id, Condition([])).awaited
        added = {turn_id: Condition([*earlier, id])} if turn_id in self.turns else {}
        return evolve(self, conditions=self.conditions | added)

    def with_unsteered(self, turn_id: str, steered: str | None) -> "Queue":
        """The turn goes behind only those that became prompts in the same way before it.

        What awaits the turn that it was meant for, `steered`, awaits this one too.
        """
        earlier = [queued for queued in self.turns if queued in self.unsteered]
        place = self.turns.index(earlier[-1]) + 1 if earlier else 0
        queue = evolve(
            self, turns=[*self.turns[:place], turn_id, *self.turns[place:]], unsteered=(*earlier, turn_id)
        )
        for later, condition in self.conditions.items():
            if steered in condition.awaited:
                queue = queue.awaiting(later, turn_id)
        return queue

    def without(self, turn_ids: Collection[str]) -> "Queue":
        return evolve(self, turns=[turn_id for turn_id in self.turns if turn_id not in turn_ids])

    def settled(self, ended: Collection[str], *, completed: bool) -> tuple["Queue", list[str]]:
        """These turns, or this job, have ended. Returns the queue, and the turns that must now be skipped."""
        settled, skipped, left = set(ended), [], {}
        # A turn depends only on earlier ones, so one pass in order also skips what depends on a skipped turn.
        for turn_id, condition in self.conditions.items():
            if turn_id in settled:
                continue
            if settled.isdisjoint(condition.awaited):
                left[turn_id] = condition
            elif not completed:
                skipped.append(turn_id)
                settled.add(turn_id)
            elif awaited := [id for id in condition.awaited if id not in settled]:
                left[turn_id] = Condition(awaited)
        return evolve(self.without(settled), conditions=left), skipped
