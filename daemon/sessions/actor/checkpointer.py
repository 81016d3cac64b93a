"""Records a worktree session's files before and after each turn. A failure is only a notice.

A prompt waits for the checkpoint before it. The agent's report that it has finished waits for the checkpoint
after it, so that a client that sees the turn end can change the files at once. A Stop waits for neither.
"""

from collections.abc import Callable
from contextlib import suppress

import trio

from ....protocol import events
from ....protocol.errors import Refused
from ....protocol.methods import Worktree
from ...changes.services import Workspaces
from ...git.command import named
from ...system.side_tasks import contained
from ..core.inputs import Finishing, Note, ReleasePrompt, Request
from ..core.state import Preparing, Running, State

_SECONDS = 120


class Checkpointer:
    def __init__(
        self, workspaces: Workspaces, nursery: trio.Nursery, ask: Callable[[Request], object]
    ) -> None:
        """`nursery` must outlast the actor, which may end as soon as the turn has."""
        self._workspaces = workspaces
        self._nursery = nursery
        self._ask = ask
        #: The latest checkpoint of each kind that has been begun, by its turn's id.
        self._begun: dict[str, str] = {}
        self._latest_done = trio.Event()
        self._latest_done.set()
        self._ending_wait = trio.CancelScope()
        self._reported: set[str] = set()

    def observe(self, state: State, new: list[events.Event]) -> None:
        """Call this after each step."""
        if state.profile.worktree is None or state.leaving not in (None, "drain"):
            return
        if not isinstance(state.turn, Running):
            self._ending_wait.cancel()
        for event in new:
            if isinstance(event.body, events.TurnEnded) and event.body.delivered and event.turn_id:
                self._begin(state, "after", event.turn_id)
        if isinstance(state.turn, Preparing):
            self._begin(state, "before", state.turn.id)

    async def before_ending(self, state: State) -> None:
        """The agent has finished. Wait for the checkpoint, unless the turn is stopped meanwhile."""
        if state.profile.worktree and isinstance(state.turn, Running):
            self._post(Finishing(state.turn.id))
            self._begin(state, "after", state.turn.id)
            with trio.CancelScope() as self._ending_wait:
                await self._latest_done.wait()

    def _begin(self, state: State, kind: str, turn_id: str) -> None:
        if self._begun.get(kind) != turn_id:
            self._begun[kind] = turn_id
            previous, self._latest_done = self._latest_done, trio.Event()
            self._nursery.start_soon(self._record, state, kind, turn_id, previous, self._latest_done)

    async def _record(
        self, state: State, kind: str, turn_id: str, previous: trio.Event, done: trio.Event
    ) -> None:
        assert state.profile.worktree
        await previous.wait()
        with contained("Recording a checkpoint"):
            if notice := await self._try(state.profile.worktree, state.profile.id, kind, turn_id):
                self._post(Note(notice))
        if kind == "before":
            self._post(ReleasePrompt(turn_id))
        done.set()

    async def _try(
        self, worktree: Worktree, session_id: str, kind: str, turn_id: str
    ) -> events.Notice | None:
        failed = f"The files could not be recorded {kind} the turn"
        try:
            async with self._workspaces.open(worktree, session_id) as workspace:
                with trio.fail_after(_SECONDS):
                    snapshot = await workspace.checkpoints.record(f"{kind}/{turn_id}")
        except (Refused, OSError) as exc:  # A deletion of the session removes its checkpoints meanwhile.
            return events.Notice("warning", failed, str(exc), "checkpoint")
        except trio.TooSlowError:
            return events.Notice("warning", failed, f"It took over {_SECONDS} s.", "checkpoint")
        new, self._reported = snapshot.unrecorded.keys() - self._reported, set(snapshot.unrecorded)
        listed = named(f"{path} ({snapshot.unrecorded[path]})" for path in new)
        title = "Some files are left out of the checkpoints, so an undo will leave them as they are"
        return events.Notice("warning", title, listed, "checkpoint") if new else None

    def _post(self, request: Request) -> None:
        with suppress(Refused):  # The session has been deleted, or the daemon is stopping.
            self._ask(request)
