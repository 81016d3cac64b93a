"""The one task that owns a session: it steps the machine, commits, and only then acts.

It waits for the disk, and briefly for the approval rules and the holder, but never for an agent or a client.
Spawning, reading and killing happen in child tasks, which report to the mailbox under their generation.

Waking the task costs more than recording a chunk does. So while the task is idle, more text for the same
message goes straight to the journal. If that commit fails, the text is left to the task.
"""

import math
import time
from functools import partial
from pathlib import Path
from typing import assert_never

import trio
from attrs import evolve

from ....protocol import acp
from ....protocol.errors import NotFound, Problem, Reason, Refused
from ....protocol.events import Event, JobEnded, JobStarted, TurnQueued
from ....protocol.text import JsonObject
from ....providers.config.quirks import with_trust_of
from ....providers.confinement import Needs
from ....providers.holder.messages import Start
from ....providers.holder.remote_agent import RemoteAgent
from ....providers.interface import FOLDER_VARIABLE, Finished, Lost, Prompt, Provider, Report
from ....providers.model.provider import PRESETS, key_variable
from ....providers.process.manager import tree_name
from ....providers.process.tree import Gone
from ....providers.sandbox import places
from ...config import Supervision
from ...hooks.hook import Circumstances
from ...hooks.notifier import Delivery, Notifier
from ...mcp_bridge import launch
from ...store.queries import Page, StorageFailed
from ...system.side_tasks import contained
from ..core import inputs, job_record, machine, more_text, timeouts
from ..core.state import Deliver, Ready, Send, Starting, State, Stopping
from ..core.step import Effect, Kill, Reply, Rules, Spawn, Step
from . import environment, files, log_lines, quota, snapshot
from .auto_approve import apply_rules
from .checkpointer import Checkpointer
from .digest import digest
from .mailbox import Mailbox
from .resources import Resources


def _is_essential(input: inputs.Input) -> bool:
    """Whether the input only ends work. Such a step is recorded even on a full disk, from the reserve."""
    if isinstance(input, inputs.Command):
        if isinstance(input.request, inputs.RecordJob):
            return bool(input.request.job and input.request.job.outcome)
        return not (inputs.is_refusable(input.request) or isinstance(input.request, inputs.Open))
    return not isinstance(input, inputs.AgentReports)


def _prompt_among(new: list[Event], turn_id: str) -> list[JsonObject] | None:
    """Find the prompt without reading the journal. On an idle session, one step admits and delivers it."""
    for event in new:
        if event.turn_id == turn_id and isinstance(event.body, TurnQueued):
            return event.body.prompt
    return None


async def _fail(exc: Exception) -> None:
    """Make a bug that another task has met the failure of one actor."""
    raise exc


class Actor:
    def __init__(
        self,
        state: State,
        mailbox: Mailbox,
        resources: Resources,
        notifier: Notifier,
        checkpointer: Checkpointer,
        nursery: trio.Nursery,
    ) -> None:
        self._state = state
        self._id = state.profile.id
        self._mailbox = mailbox
        self._resources = resources
        self._notifier = notifier
        self._checkpointer = checkpointer
        self._nursery = nursery
        self._folder = resources.folder_of(self._id)
        #: The provider of the latest process, and the scope of the task that starts it and relays reports.
        self._provider: Provider | None = resources.providers.get(state.profile.provider)
        self._relay_scope = trio.CancelScope()
        #: While `more_text` may be used: the settings of the last step. A reload calls for another step.
        self._mid_message: Supervision | None = None
        #: Set once the text that has gone straight to the journal is committed, or has failed.
        self._text_settled: trio.Event | None = None

    async def run(self, problem: Problem | None) -> None:
        """Serve until the session is dormant. `problem` is what made the previous actor fail, if one did."""
        try:
            exists = True
            if problem and not self._state.dormant:
                exists = await self._handle(inputs.Command(object(), inputs.Recover(problem)))
            elif self._mailbox:
                # No stored timer may fire before the first command has said what became of the process.
                exists = await self._handle(await self._mailbox.receive(math.inf))
            self._resources.unrecorded.pop(self._id, None)
            while exists and (self._mailbox or not self._state.dormant):
                if self._state.leaving == "restart" and not self._state.awaiting_exit:
                    await trio.sleep_forever()  # The rest is for the next daemon.
                exists = await self._handle(await self._mailbox.receive(self._state.deadline))
            if not exists:
                self._mailbox.refuse_all(NotFound("The session has been deleted."))
        finally:
            self._resources.process_slots.release(self._id)
            self._mid_message = None
            if self._text_settled is not None:  # The next actor must not load a state without that text.
                with trio.CancelScope(shield=True):
                    await self._text_settled.wait()

    @property
    def _agent(self) -> RemoteAgent:
        """The process of the current generation. If no holder has it, it can still be killed."""
        agents, name = self._resources.agents, tree_name(self._id, self._state.generation)
        if self._id not in agents or agents[self._id].name != name:
            agents[self._id] = self._resources.holders.agent(name)
        return agents[self._id]

    def _rules(self, essential: bool) -> Rules:
        settings = self._resources.supervision
        return Rules(
            settings.cancel_grace,
            self._provider is not None and self._provider.cancel_leaves_tools_running,
            settings.stall_after,
            settings.turn_timeout,
            settings.idle_timeout,
            self._resources.safeguards.approval_timeout,
            disk_full=essential and not self._resources.journal.reserve.whole,
        )

    async def _handle(self, input: inputs.Input) -> bool:
        """Returns whether the session still exists."""
        if self._text_settled is not None:
            await self._text_settled.wait()
        if timeouts.may_suspend(self._state, input):
            await self._handle(inputs.Detached(tuple(await self._agent.detached())))
        settings = self._resources.supervision
        try:
            step = await self._commit(input)
        except Refused as refusal:
            if not isinstance(input, inputs.Command):
                raise
            if isinstance(refusal, StorageFailed) and not inputs.is_refusable(input.request):
                raise
            self._mailbox.answer(input.ticket, refusal)
            return True
        self._confirm(input)
        self._state = step.state
        self._mid_message = settings if more_text.may_follow(step.state, input) else None
        for effect in step.effects:
            await self._perform(effect, step.events)
        self._report_process_slot()
        log_lines.log(self._id, step.events)
        self._checkpointer.observe(step.state, step.events)
        return not step.erase

    def _confirm(self, committed: inputs.Input) -> None:
        """Tell the holder what has been committed, so that it can forget it or go on from there."""
        match committed:
            case inputs.AgentReports(self._state.generation):
                self._agent.committed()
            case inputs.Killed(self._state.generation, survivors=()):
                self._agent.release()
            case inputs.Command(request=inputs.Adopt()):
                self._resources.process_slots.take(self._id, self._evict)
                self._agent.acknowledge(self._state.batch)
                self._nursery.start_soon(self._relay, self._agent, self._state.generation, self._relay_scope)

    def _evict(self) -> None:
        self._mailbox.post(inputs.Evict())

    def _for_hooks(self, step: Step) -> list[Delivery]:
        if self._resources.safeguards.hooks:
            state, profile = step.state, step.state.profile
            session = {"sessionId": self._id, "provider": profile.provider, "cwd": profile.cwd}
            with contained("Queueing a hook"):
                waiting = [*state.approvals, *state.questions]
                now = Circumstances(waiting, bool(profile.open_job), self._ends_a_task(step))
                return self._notifier.compose(session | {"title": profile.shown_title}, step.events, now)
        return []

    def _ends_a_task(self, step: Step) -> bool:
        journal, profile = self._resources.journal, step.state.profile
        if not (profile.parent_id and profile.job and JobEnded in (type(one.body) for one in step.events)):
            return False
        started = journal.find(self._id, JobStarted.type, profile.job.job_id)
        return journal.delegation.is_task(self._id, started.body if started else None)

    def _report_process_slot(self) -> None:
        state, slots = self._state, self._resources.process_slots
        if state.process is None:
            slots.release(self._id)
        else:
            slots.report(self._id, state.clocks.idle_since, leaving=isinstance(state.process, Stopping))

    async def _commit(self, input: inputs.Input) -> Step:
        journal = self._resources.journal
        if isinstance(input, inputs.Command) and (landmark := inputs.precedent_of(input.request)):
            input = evolve(input, precedent=journal.find(self._id, *landmark))
        elif isinstance(input, inputs.Tick) and isinstance(self._state.process, Starting | Ready):
            input = evolve(input, backlog=await self._agent.has_backlog())
        rules = self._rules(essential := _is_essential(input))
        step = machine.take(self._state, input, rules, trio.current_time(), round(time.time(), 3))
        await apply_rules(step, self._state, self._resources)
        if step.erase:
            await journal.erase(self._id)
            environment.release_ports(self._resources, self._id)
            await files.remove(self._folder)
        else:
            if isinstance(input, inputs.AgentReports):
                await quota.note(self._resources, step.state.profile, input.reports, step.events)
            changed = snapshot.write(step.state, self._state)
            if step.events or changed.activity or changed.items or changed.batch is not None:
                deliveries = self._for_hooks(step)
                letters = [delivery.letter for delivery in deliveries if delivery.important]
                await journal.append(
                    self._id, step.events, changed, sync=step.must_sync, essential=essential, letters=letters
                )
                for delivery in deliveries:
                    self._notifier.send(delivery)
                self._resources.counters["eventsRecorded"] += len(step.events)
        return step

    async def _perform(self, effect: Effect, new: list[Event]) -> None:
        match effect:
            case Reply(ticket, answer):
                self._mailbox.answer(ticket, answer)
            case Spawn():
                self._spawn(effect)
            case Deliver(turn_id, with_digest, notes):
                blocks = _prompt_among(new, turn_id) or self._resources.journal.prompt(self._id, turn_id)
                if notes:
                    blocks = [acp.text_block("\n".join(["A note from Turnkeeper:", *notes, ""])), *blocks]
                if with_digest:
                    blocks = [acp.text_block(await digest(self._resources.journal, self._state)), *blocks]
                self._agent.order(Prompt(turn_id, blocks, job_record.budget_for(self._state, turn_id)))
            case Send(order):
                self._agent.order(order)
            case Kill(generation):
                self._relay_scope.cancel()
                if not self._agent.held_somewhere:
                    # The spawn may still wait for a process slot, and must not take one now.
                    self._resources.process_slots.release(self._id)
                self._nursery.start_soon(self._kill, self._agent, generation)
            case _:
                assert_never(effect)

    def _spawn(self, spawn: Spawn) -> None:
        slots = self._resources.process_slots
        slots.release(self._id)  # One step can end a process and start the next.
        slot = slots.claim(self._id, self._evict)
        if not slot.is_set():
            self._mailbox.post(inputs.WaitingForProcessSlot(spawn.generation))
        self._relay_scope = scope = trio.CancelScope()
        self._nursery.start_soon(self._start, self._agent, spawn, slot, scope)

    async def _start(
        self, agent: RemoteAgent, spawn: Spawn, slot: trio.Event, scope: trio.CancelScope
    ) -> None:
        with scope:
            await slot.wait()
            try:
                await self._resources.holders.start(agent, await self._describe_start(agent, spawn))
            except Refused as refusal:
                lost = Lost(Problem(Reason.START_FAILED, str(refusal)))
                self._mailbox.post(inputs.AgentReports(spawn.generation, [lost]))
            else:
                await self._relay(agent, spawn.generation, trio.CancelScope())

    async def _describe_start(self, agent: RemoteAgent, spawn: Spawn) -> Start:
        resources, profile, opening = self._resources, self._state.profile, spawn.opening
        providers = environment.providers_of(resources, profile)
        self._provider = provider = providers.get(profile.provider)
        if provider is None and profile.provider in PRESETS:
            advice = "Set it, and use `send --refresh-env`."
            raise NotFound(f"The session lacks {key_variable(profile.provider)}. {advice}")
        if provider is None:
            raise NotFound(f"The provider `{profile.provider}` is no longer in config.toml. Put it back.")
        servers = files.load_mcp_servers(self._folder) if profile.has_mcp_servers else []
        if profile.delegate:
            own = launch.server_for(
                Path(places.BRIDGE) if profile.sandbox else resources.home.socket, self._id
            )
            servers = [*(server for server in servers if server["name"] != own["name"]), own]
        opening = evolve(opening, mcp_servers=servers)
        command = evolve(provider.command, env={**provider.command.env, FOLDER_VARIABLE: str(self._folder)})
        command = evolve(command, needs=command.needs or Needs())
        if worktree := profile.worktree:
            command = with_trust_of(command, worktree.path, worktree.origin)
        command = await environment.in_session(resources, profile, command)
        return Start(agent.name, profile.provider, command, opening, resources.supervision.start_timeout)

    async def _relay(self, agent: RemoteAgent, generation: int, scope: trio.CancelScope) -> None:
        with scope, agent.relaying(partial(self._deliver, agent, generation)):
            await trio.sleep_forever()

    def _deliver(
        self, agent: RemoteAgent, generation: int, reports: list[Report], batch: int, orders: int
    ) -> bool:
        input = inputs.AgentReports(generation, reports, batch, orders)
        if self._mid_message is self._resources.supervision and self._mailbox.idle:
            try:
                if event := more_text.event_for(self._state, input, round(time.time(), 3)):
                    then = partial(self._after_text, agent, input)
                    self._text_settled = self._resources.journal.append_text(self._id, event, batch, then)
                    return False
            except Exception as exc:
                self._nursery.start_soon(_fail, exc)
                return False
        if self._state.profile.worktree and Finished in map(type, reports):
            self._nursery.start_soon(self._post_ending, input)
        else:
            self._mailbox.post(input)
        return True

    def _after_text(self, agent: RemoteAgent, input: inputs.AgentReports, page: Page | None) -> None:
        self._text_settled, resources = None, self._resources
        if page is None:
            self._mailbox.post(input)
            return
        try:
            stall_after = resources.supervision.stall_after
            more_text.note_committed(self._state, input, stall_after, trio.current_time())
            resources.counters["eventsRecorded"] += 1
            resources.journal.announce(self._id, page)
            agent.committed()
        except Exception as exc:
            self._nursery.start_soon(_fail, exc)

    async def _post_ending(self, input: inputs.AgentReports) -> None:
        await self._checkpointer.before_ending(self._state)
        self._mailbox.post(input)

    async def _kill(self, agent: RemoteAgent, generation: int) -> None:
        result = await agent.kill()
        if isinstance(result, Gone):
            self._mailbox.post(inputs.Killed(generation, result.status, detached=tuple(result.detached)))
        else:
            self._mailbox.post(inputs.Killed(generation, survivors=tuple(result.pids)))
