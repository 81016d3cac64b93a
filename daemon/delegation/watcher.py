"""The task that looks after one parent: it wakes it with results, and stops its children when it is stopped.

Each step is decided from what is stored, so after a crash the next daemon only has to decide again.
"""

from contextlib import nullcontext

import trio

from ...protocol import events
from ...protocol import methods as m
from ...protocol.acp import text_block
from ...protocol.errors import Reason, Refused
from ...protocol.text import clip
from ..jobs.api import Jobs
from ..sessions.api import Sessions, Task
from . import results
from .open_tasks import OpenTasks, Watch

_FIRST_RETRY, _LONGEST_RETRY = 0.1, 10.0


class Watcher:
    def __init__(self, sessions: Sessions, jobs: Jobs, tasks: OpenTasks, parent_id: str) -> None:
        self._sessions = sessions
        self._jobs = jobs
        self._tasks = tasks
        self._id = parent_id
        #: The keys of the tasks that were under way when a client stopped the parent.
        self.stopped: set[str] = set()
        #: The children's open approvals and questions that the parent's events tell of.
        self._announced: set[tuple[str, int]] = set()

    def _open(self) -> list[Task]:
        return [task for task in self._tasks.tables.tasks(self._id) if task.state != "kept"]

    def _starting(self) -> list[Task]:
        return [task for task in self._tasks.starting.values() if task.caller == self._id]

    def note_stop(self, request: m.TurnCancel) -> None:
        running = self._sessions.get(self._id).turn
        if request.all or request.turn_id in (None, running and running.turn_id):
            self.stopped.update(task.key for task in (*self._open(), *self._starting()))
            self._tasks.note_change(self._id)

    async def run(self) -> None:
        """Returns once the parent has no open task. Nothing yields between that finding and the return."""
        pause = _FIRST_RETRY
        with self._tasks.watching(self._id) as watch:
            while True:
                try:
                    if not ((tasks := self._open()) or self._starting()):
                        return
                    watch.followed = {task.child for task in tasks}
                    await self._step(tasks, watch)
                    pause = _FIRST_RETRY
                except* Refused:
                    await trio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_RETRY)

    async def _step(self, tasks: list[Task], watch: Watch) -> None:
        parent = self._sessions.get(self._id) if self._sessions.exists(self._id) else None
        prompts = {task: self._tasks.last_prompt(task) for task in tasks}
        ended = {task: last for task, last in prompts.items() if isinstance(last, events.TurnEnded)}
        awaited = [task for task in tasks if task.state == "awaited"]
        stop_seq = self._last_stop(parent)
        if given := [task for task, last in ended.items() if last.delivered]:
            await self._tasks.tables.close(given)
        elif stopped := [
            task
            for task in awaited
            if not self._tasks.prompted(task)
            and (
                task.key in self.stopped
                or task.since < stop_seq
                or (task in ended and ended[task].outcome == "cancelled")
            )
        ]:
            await self._tasks.tables.move(stopped, "stopping")
        elif stopping := [t for t in tasks if t.state == "stopping" and t.key not in self._tasks.starting]:
            await self._stop_children(stopping)
        elif parent and (due := self._due(parent, awaited)):
            await self._wake(due)
        else:
            await self._announce_requests(watch)
            # An idle parent that cannot be suspended must not keep its children from starting.
            with self._sessions.children.waiting(self._id) if parent and not parent.turn else nullcontext():
                await watch.next_change(self._tasks.next_deadline)
            return
        self._tasks.note_change(self._id)
        self._sessions.children.announce(self._id)

    def _last_stop(self, parent: m.Session | None) -> float:
        """The seq at which the parent's work was last stopped. It makes up for a Stop that a crash hid."""
        if parent is None or parent.state == "archived":
            return float("inf")
        match self._sessions.last_ending(self._id):
            case events.Event(
                seq=seq, body=events.TurnEnded("cancelled") | events.JobEnded(_, "cancelled" | "exhausted")
            ):
                return seq
            case events.Event(seq=seq, body=events.JobEnded(_, "failed")) if self._is_child():
                # Its caller has its result now, and would neither hear from its children nor stop them.
                return seq
        return 0

    def _is_child(self) -> bool:
        return bool(self._tasks.tables.ancestors(self._id))

    async def _stop_children(self, tasks: list[Task]) -> None:
        async with trio.open_nursery() as nursery:
            for task in tasks:
                if not self._tasks.is_finished(task):
                    nursery.start_soon(stop_child, self._jobs, task.child)
        await self._tasks.tables.move(tasks, "kept")

    def _due(self, parent: m.Session, awaited: list[Task]) -> Task | None:
        """The task whose result is to wake the parent now, if any."""
        if (
            parent.turn
            or parent.queue
            or self._tasks.waits[self._id]
            # A prompt would release the queue, and then fail as the last one did.
            or self._sessions.children.queue_is_held(self._id)
            or (parent.job and parent.job.state not in ("running", "ended"))
            or (parent.process and trio.current_time() < self._tasks.reconnected_at)
        ):
            return None
        return next(
            (t for t in self._tasks.owed(self._id) if t in awaited and self._tasks.is_finished(t)), None
        )

    async def _wake(self, task: Task) -> None:
        self._tasks.claimed.add(task.key)
        try:
            prompt = [text_block(results.as_prompt(await results.of_task(self._sessions, task)))]
            if task.key not in self.stopped:
                await self._sessions.start_turn(
                    m.TurnStart(self._id, prompt, self._tasks.next_prompt_key(task))
                )
        finally:
            self._tasks.claimed.discard(task.key)

    async def _announce_requests(self, watch: Watch) -> None:
        """Whoever follows the parent, or one of its ancestors, learns that a child waits for a person."""
        waiting = [id for id in self._tasks.tables.descendants(self._id, "waiting") if id in watch.followed]
        requests = {
            (id, event.seq): event.body for id in waiting for event in self._sessions.open_requests(id)
        }
        if requests.keys() == self._announced:
            return
        for session_id in filter(self._sessions.exists, [self._id, *self._tasks.tables.ancestors(self._id)]):
            for (child, seq), request in requests.items():
                if (child, seq) not in self._announced:
                    await self._sessions.note(session_id, _waiting_notice(child, request))
            self._sessions.children.announce(session_id)
        self._announced = set(requests)


def _waiting_notice(child: str, request: events.Body) -> events.Notice:
    if isinstance(request, events.ApprovalRequested):
        subject, command = f"an approval: {clip(request.title or 'a tool call')}", "approve"
    else:
        subject, command = "an answer", "answer"
    return events.Notice(
        "warning", f"Child {child} waits for {subject}", f"turnkeeper {command} {child}", "child_waiting"
    )


async def stop_child(jobs: Jobs, child: str) -> None:
    try:
        await jobs.cancel_turns(m.TurnCancel(child, all=True))
    except Refused as refusal:
        if refusal.reason != Reason.NOT_FOUND:
            raise
