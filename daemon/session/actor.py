"""The one task that owns a session: it steps the machine, commits, and only then acts.

It waits for the journal and for nothing else. Spawning, reading, writing and killing happen in
child tasks, which report to the mailbox under the generation of their process.
"""

import shutil
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import assert_never

import trio
from attrs import evolve, frozen

from ...protocol import acp, methods
from ...protocol.errors import Problem, Reason, Refused
from ...providers.interface import FOLDER_VARIABLE, Lost, Prompt, Provider, Report
from ...providers.link import Link
from ...providers.process.forest import Forest
from ...providers.process.tree import Gone
from ..config import Supervision
from ..journal import Journal, StorageFailed
from . import machine, snapshot
from .digest import digest
from .inputs import Command, Heard, Input, Killed, Recover, Tick, precedent_of
from .mailbox import Mailbox
from .state import State
from .step import Deliver, Effect, Kill, Refuse, Reply, Rules, Send, Spawn, Step

# When one of these cannot be recorded, it is refused and nothing has changed. Anything else that
# cannot be recorded has either happened already or is meant to stop the agent, so the agent must go.
_REFUSABLE = (methods.TurnStart, methods.ApprovalAnswer, methods.SessionConfigure)


@frozen
class Surroundings:
    """What all sessions share."""

    journal: Journal
    forest: Forest
    providers: Mapping[str, Provider]
    supervision: Supervision
    counters: Counter[str]
    #: Holds a folder for each session whose agent keeps files with us.
    folders: Path


class Actor:
    def __init__(self, state: State, mailbox: Mailbox, world: Surroundings, nursery: trio.Nursery) -> None:
        self._state = state
        self._id = state.profile.id
        self._mailbox = mailbox
        self._world = world
        self._nursery = nursery
        self._provider = world.providers.get(state.profile.provider)
        self._rules = Rules(
            world.supervision.cancel_grace,
            self._provider is not None and self._provider.cancel_leaves_tools_running,
        )
        self._link: Link | None = None
        self._link_scope = trio.CancelScope()

    async def run(self, problem: Problem | None) -> None:
        """Serve until the session is dormant. `problem` is what felled the actor before this one."""
        try:
            exists = True
            if problem and not self._state.dormant:
                exists = await self._handle(Command(object(), Recover(problem)))
            while exists and (self._mailbox or not self._state.dormant):
                exists = await self._handle(await self._mailbox.receive(self._state.deadline))
            if not exists:
                self._mailbox.refuse_all(Refused(Reason.NOT_FOUND, "The session has been deleted."))
        except BaseException:
            # Whatever went wrong, and whether or not it can be recorded, no agent runs unsupervised.
            if self._state.process:
                with trio.CancelScope(shield=True):
                    await self._world.forest.tree(self._id, self._state.generation).kill()
            raise

    async def _handle(self, input: Input) -> bool:
        """Returns whether the session still exists."""
        try:
            step = await self._commit(input)
        except Refused as refusal:
            if not isinstance(input, Command):
                raise
            if isinstance(refusal, StorageFailed) and not isinstance(input.request, _REFUSABLE):
                raise
            self._mailbox.answer(input.ticket, refusal)
            return True
        self._state = step.state
        for effect in step.effects:
            self._perform(effect)
        return not step.erase

    async def _commit(self, input: Input) -> Step:
        journal = self._world.journal
        if isinstance(input, Command) and (landmark := precedent_of(input.request)):
            input = evolve(input, precedent=journal.find(self._id, *landmark))
        elif isinstance(input, Tick) and self._link:
            input = evolve(input, backlog=self._link.backlog or self._mailbox.holds_reports)
        step = machine.take(self._state, input, self._rules, trio.current_time(), round(time.time(), 3))
        if step.erase:
            if (folder := self._world.folders / self._id).exists():
                await trio.to_thread.run_sync(shutil.rmtree, folder, True)
            await journal.erase(self._id)
        else:
            changed = snapshot.write(step.state, self._state)
            if step.events or changed.activity:
                await journal.append(self._id, step.events, changed, sync=step.must_sync)
                self._world.counters["eventsRecorded"] += len(step.events)
        return step

    def _perform(self, effect: Effect) -> None:
        match effect:
            case Reply(ticket, answer) | Refuse(ticket, answer):
                self._mailbox.answer(ticket, answer)
            case Spawn():
                self._spawn(effect)
            case Deliver(turn_id, with_digest):
                assert self._link
                blocks = self._world.journal.prompt(self._id, turn_id)
                if with_digest:
                    blocks = [
                        acp.text_block(digest(self._world.journal, self._id, self._state.seq + 1)),
                        *blocks,
                    ]
                self._link.order(Prompt(turn_id, blocks))
            case Send(order):
                assert self._link
                self._link.order(order)
            case Kill(generation):
                self._nursery.start_soon(self._kill, generation, self._link_scope)
            case _:
                assert_never(effect)

    def _spawn(self, spawn: Spawn) -> None:
        world, generation = self._world, spawn.generation
        if self._provider is None:
            message = (
                f"The provider `{self._state.profile.provider}` is no longer in config.toml. Put it back."
            )
            self._mailbox.post(Heard(generation, [Lost(Problem(Reason.START_FAILED, message))]))
            return

        async def deliver(reports: list[Report]) -> None:
            await self._mailbox.deliver(Heard(generation, reports))

        async def run(link: Link, scope: trio.CancelScope) -> None:
            with scope:
                await link.run()

        tree = world.forest.tree(self._id, generation)
        timeout = world.supervision.start_timeout
        command = self._provider.command
        command = evolve(command, env={**command.env, FOLDER_VARIABLE: str(world.folders / self._id)})
        translator = self._provider.translator(spawn.opening)
        self._link = Link(command, spawn.opening.cwd, translator, tree, timeout, deliver, world.counters)
        self._link_scope = trio.CancelScope()
        self._nursery.start_soon(run, self._link, self._link_scope)

    async def _kill(self, generation: int, link_scope: trio.CancelScope) -> None:
        # The link reads on until the end, so that a full pipe cannot hold up an orderly exit.
        result = await self._world.forest.tree(self._id, generation).kill()
        link_scope.cancel()
        if isinstance(result, Gone):
            self._mailbox.post(Killed(generation, result.status))
        else:
            self._mailbox.post(Killed(generation, survivors=tuple(result.pids)))
