"""A session's checkpoints in order, and where an undo or a redo leads. No I/O.

Undo and redo work as in an editor, with two differences, so that no state is ever out of reach: a new turn
does not drop what could be redone, and whatever a redo replaces is what the next undo brings back.
"""

from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from ...protocol.errors import NotFound, Refused
from ...protocol.methods import Checkpoint, Checkpoints
from ...protocol.text import JsonObject, clip
from ..git.snapshots import Snapshot
from .checkpoints import LATEST


def no_such_turn_number(number: int, count: int) -> Refused:
    had = f"Its last is turn {count}" if count else "It has had none"
    return NotFound(f"The session has no turn {number}. {had}.")


@frozen(eq=False)
class Point:
    #: "before" or "after" the turn with this number, or the state that was "saved" for this many times.
    kind: str
    number: int
    snapshot: Snapshot
    turn_id: str | None = None

    @property
    def name(self) -> str:
        return f"{self.kind}-{self.number}"

    @property
    def description(self) -> str:
        if self.kind == "saved":
            return (
                f"just before the {self.snapshot.label['action']} that restored {self.snapshot.label['to']}"
            )
        return f"{self.kind} turn {self.number}"

    def describe(self) -> Checkpoint:
        return {
            "name": self.name,
            "description": self.description,
            "time": self.snapshot.time,
            "turnId": self.turn_id,
            "beforeTurn": self.number if self.kind == "before" else None,
            "commit": self.snapshot.commit,
            "head": self.snapshot.head,
        }


class Timeline:
    def __init__(self, turn_ids: Sequence[str], snapshots: Mapping[str, Snapshot]) -> None:
        self._turn_ids = turn_ids
        self._saved = {int(name[6:]): one for name, one in snapshots.items() if name.startswith("saved/")}
        self.points = list(self._in_order(snapshots))
        self._by_name = {point.name: point for point in self.points}
        #: The point that the worktree was last seen to match.
        self.latest = next(
            (point for point in reversed(self.points) if point.snapshot == snapshots.get(LATEST)), None
        )
        #: The names that undos lead to, the next one last.
        self._past: list[str] = []
        #: What redos lead to, the next one last, each with `_past` as it was before that undo.
        self._future: list[tuple[Point, list[str]]] = []
        turns = 0
        # A journal that was restored from a backup lacks some turns, and gives their numbers to new ones.
        known = {None, *turn_ids}
        for point in self.points:
            if point.kind != "saved" or point.snapshot.label.get("lastTurn") not in known:
                continue
            self._add_turns(turns, turns := max(turns, point.snapshot.label["turns"]))
            self._replay(point)
        self._add_turns(turns, len(turn_ids))

    def _in_order(self, snapshots: Mapping[str, Snapshot]) -> Iterator[Point]:
        placed = [((one.label["turns"], 2, n), Point("saved", n, one)) for n, one in self._saved.items()]
        for number, turn_id in enumerate(self._turn_ids, 1):
            for place, kind in enumerate(("before", "after")):
                if snapshot := snapshots.get(f"{kind}/{turn_id}"):
                    placed.append(((number, place, 0), Point(kind, number, snapshot, turn_id)))
        return (point for _, point in sorted(placed, key=lambda pair: pair[0]))

    def _add_turns(self, after: int, last: int) -> None:
        self._past += [f"before-{number}" for number in range(after + 1, last + 1)]

    def _replay(self, saved: Point) -> None:
        label = saved.snapshot.label
        if label["action"] == "undo":
            self._future.append((saved, self._past))
            end = self._past.index(label["to"]) if label["to"] in self._past else None
            self._past = self._past[:end]
        elif self._future:
            undone, past = self._future.pop()
            restored = self._by_name.get(undone.snapshot.label["to"])
            edited = restored is None or restored.snapshot.content != saved.snapshot.content
            self._past = list(dict.fromkeys([*past, *self._past, *[saved.name] * edited]))

    def describe(self, repository: str) -> Checkpoints:
        kept, next_undo = set(self._past), self._past[-1] if self._past else None
        turns = {f"before-{number}": number for number in range(1, len(self._turn_ids) + 1)}
        return {
            "repository": repository,
            "checkpoints": [point.describe() for point in self.points],
            "nextUndo": next_undo,
            "nextUndoTurn": turns.get(next_undo or ""),
            "nextRedo": self._future[-1][0].name if self._future else None,
            "undoneTurns": [number for name, number in turns.items() if name not in kept],
        }

    def named(self, name: str) -> Point:
        if point := self._by_name.get(name.strip().lower()):
            return point
        raise NotFound(f"There is no checkpoint `{clip(name)}`. `checkpoints` lists them.")

    def before(self, turn: int) -> Point:
        if turn > len(self._turn_ids):
            raise no_such_turn_number(turn, len(self._turn_ids))
        if point := self._by_name.get(f"before-{turn}"):
            return point
        cause = "Either that checkpoint failed, as a notice then said, or the turn ran in an older version"
        raise NotFound(f"The files were not recorded before turn {turn}. {cause}.")

    def end_of(self, turn: int) -> Snapshot | None:
        """The first checkpoint since the turn began. A turn that a shutdown ended has none of its own."""
        later = self.points[self.points.index(self.before(turn)) + 1 :]
        return later[0].snapshot if later else None

    def next_undo(self) -> Point:
        if not self._past:
            raise NotFound("There is no turn left to undo.")
        kind, _, number = self._past[-1].partition("-")
        return self.before(int(number)) if kind == "before" else self.named(self._past[-1])

    def next_redo(self) -> Point:
        if not self._future:
            raise NotFound("There is no undo to reverse.")
        return self._future[-1][0]

    def next_save(self, action: str, target: Point) -> tuple[int, JsonObject]:
        """The number and the label with which to save the present, before restoring `target`."""
        label: JsonObject = {"action": action, "to": target.name, "turns": len(self._turn_ids)}
        label["lastTurn"] = self._turn_ids[-1] if self._turn_ids else None
        return max(self._saved, default=0) + 1, label
