"""Where a fork leaves its original: how much of the conversation it has, and which files."""

from attrs import evolve, frozen

from ...protocol import events
from ...protocol.errors import Busy, NotFound
from ...protocol.methods import SessionFork, Worktree
from ..changes.new_worktree import Original
from ..changes.services import Workspaces
from ..changes.timeline import no_such_turn_number
from ..store.journal import Journal
from .core.state import State


@frozen
class ForkPoint:
    #: The original, as far as its digest is concerned.
    original: State
    #: The turn's `turn.ended`, if the fork is at a turn.
    ended: events.Event | None = None

    @classmethod
    def find(cls, journal: Journal, original: State, request: SessionFork) -> "ForkPoint":
        if request.at is None:
            return cls(original)
        turn_ids = journal.delivered_turns(original.profile.id)
        if request.at > len(turn_ids):
            if request.at == len(turn_ids) + 1 and original.heard_turn_id:
                raise Busy(f"Turn {request.at} is still running. Wait for it to end.")
            raise no_such_turn_number(request.at, len(turn_ids))
        ended = journal.find(original.profile.id, "turn.ended", turn_ids[request.at - 1])
        assert ended
        plan_seq = original.plan_seq if (original.plan_seq or 0) < ended.seq else None
        return cls(evolve(original, seq=ended.seq, turn=None, plan_seq=plan_seq), ended)

    @property
    def bookmark(self) -> str | None:
        return (
            self.ended.body.bookmark if self.ended and isinstance(self.ended.body, events.TurnEnded) else None
        )

    def notes(self, *, in_new_worktree: bool) -> tuple[str, ...]:
        """What the fork's agent needs to know about its files."""
        if in_new_worktree:
            old = self.original.profile.cwd
            return (f"You now work in a copy of {old}, your current directory. Leave that old folder alone.",)
        if self.ended:
            return (
                "The files may have changed since your last turn. Read them again before you rely on them.",
            )
        return self.original.notes

    def rebased(self, new: Worktree) -> Worktree:
        """The fork's work includes its original's, so it is measured against the same base."""
        old = self.original.profile.worktree
        return evolve(new, base=old.base, base_ref=old.base_ref, checkout=old.checkout) if old else new

    async def files(self, workspaces: Workspaces) -> Original:
        """The files as they were when the turn ended or, with no turn, as they are."""
        profile, checkpoint = self.original.profile, None
        if self.ended and profile.worktree:
            async with workspaces.open(profile.worktree, profile.id) as workspace:
                name = f"after/{self.ended.turn_id}"
                checkpoint = (await workspace.checkpoints.load(name)).get(name)
        if self.ended and not checkpoint:
            cause = "failed or was cut short" if profile.worktree else "is made only in a worktree"
            raise NotFound(f"The files were not recorded after that turn: a checkpoint {cause}.")
        return Original(profile.id, profile.cwd, profile.worktree, checkpoint)
