"""The session's state machine: one input in, events to record and effects to perform out. No I/O.

Two small machines run side by side: the turn slot (`turns`) and the process (`generations`). `transitions`
has the table of each.

Each input is handled in two parts. Its rule notes what has happened; then `advance` does whatever
has become possible, such as starting the next turn. So no rule needs to know who was waiting.

A rule refuses a command by raising `Refused`. The step is then discarded, with all of its changes.
"""

import hashlib
from typing import assert_never

from ....protocol import events, methods
from ....protocol.errors import Busy, Invalid, NotFound, Refused
from ....protocol.text import clip, dumps
from ....providers import interface as reports
from . import (
    config_options,
    generations,
    hand_over,
    inputs,
    job_record,
    questions,
    restarts,
    sandbox,
    steering,
    timeouts,
    tool_calls,
    tool_output,
    turns,
    usage,
)
from .endings import drop_queued, retire
from .state import Ready, Starting, State, Stopping
from .step import Rules, Step

#: The shortest and the longest time for which a due timer waits for the agent's unread output.
CATCH_UP_SECONDS = 0.05, 0.5
#: How many of the latest notes the agent is given.
_NOTES = 10


def take(state: State, input: inputs.Input, rules: Rules, now: float, time: float) -> Step:
    step = Step(state, rules, now, time)
    match input:
        case inputs.Command():
            _handle_command(step, input)
        case inputs.AgentReports(generation, batch):
            if generation == state.generation:
                timeouts.note_activity(step)
                restarts.note_progress(step.state, input)
            for report in batch:
                if generation == state.generation and isinstance(step.state.process, (Starting, Ready)):
                    _handle_report(step, report)
        case inputs.Killed():
            generations.killed(step, input)
        case inputs.Tick(at, backlog=True) if at > state.timers_wait_until:
            _put_off_timers(step, at)
        case inputs.Tick(at, backlog):
            turns.tick(step, at, backlog)
            steering.tick(step, at)
            config_options.tick(step, at)
            tool_calls.tick(step, at)
            generations.tick(step, at)
            tool_output.tick(step, at)
            timeouts.tick(step, at, backlog)
        case inputs.WaitingForProcessSlot(generation):
            generations.waiting_for_process_slot(step, generation)
        case inputs.Detached(processes):
            timeouts.note_detached(step, processes)
        case inputs.Evict():
            if timeouts.can_be_suspended(state):
                retire(step, "evicted")
        case _:
            assert_never(input)
    advance(step)
    return step


def _put_off_timers(step: Step, at: float) -> None:
    """A timer is due, but what it waits for may be among the agent's unread output. Read that first.

    The later the daemon is, the more there may be to read. The tick that ends this wait is never put off,
    so an agent gains nothing more by flooding.
    """
    shortest, longest = CATCH_UP_SECONDS
    step.state.timers_wait_until = step.now + min(max(step.now - at, shortest), longest)


def advance(step: Step) -> None:
    """Do whatever has become possible. The actor calls this again if its rules answer an approval."""
    state = step.state
    config_options.advance(step)
    if state.process is None:
        step.erase = state.leaving == "delete"
        for ticket in state.awaiting_exit:
            step.reply(ticket)
        state.awaiting_exit = ()
    if not state.leaving:
        turns.fill_slot(step)
    if state.leaving in (None, "drain"):
        generations.advance(step)
    if state.turn is None:
        for ticket in state.awaiting_drain:
            step.reply(ticket)
        state.awaiting_drain = ()
    job_record.start_clock(step)
    timeouts.advance(step)


def _handle_command(step: Step, command: inputs.Command) -> None:
    state, ticket, precedent = step.state, command.ticket, command.precedent
    match request := command.request:
        case methods.TurnStart() if precedent:
            step.reply(ticket, turns.retried(request, precedent))
        case methods.TurnStart():
            _require_in_use(state)
            step.reply(ticket, turns.start(step, request))
        case methods.TurnCancel():
            job_record.note_cancel(step, request)
            ended = turns.cancel(step, request, precedent)
            if request.force and not ended and state.turn is None and isinstance(state.process, Stopping):
                state.awaiting_exit += (ticket,)
            else:
                step.reply(ticket, ended)
        case methods.JobCancel(job_id=job_id):
            if (job := state.profile.open_job) and job.job_id == job_id:
                job_record.stop_job(step)
            step.reply(ticket)
        case methods.ApprovalAnswer():
            step.reply(ticket, tool_calls.answer(step, request, precedent))
        case methods.QuestionAnswer():
            step.reply(ticket, questions.answer(step, request, precedent))
        case methods.SessionConfigure():
            _require_in_use(state)
            config_options.configure(step, ticket, request.config)
            step.to_rejudge = frozenset(state.approvals)
            if request.approve not in (None, state.profile.approve):
                if problem := config_options.level_problem(state.profile, request.approve):
                    raise Refused.because(problem)
                step.amend_profile(approve=request.approve)
                config_options.fit_to_level(step, request.config)
        case methods.SessionAllow():
            _require_in_use(state)
            sandbox.allow(step, request)
            step.reply(ticket)
        case methods.SessionRename(title=title):
            step.amend_profile(title=title.strip() or None)
            step.must_sync = True
            step.reply(ticket)
        case inputs.HandOver(provider, start):
            _require_in_use(state)
            hand_over.begin(step, provider)
            if start:
                state.awaiting_ready += (ticket,)
            else:
                step.reply(ticket)
        case inputs.RecordJob():
            if request.turn:
                _require_in_use(state)
            job_record.record(step, request, precedent)
            step.reply(ticket)
        case inputs.Open(prologue, defer_if_crowded, defer):
            _require_in_use(state)
            state.defers_start = defer_if_crowded
            for body in prologue:
                _record_update(step, body)
            state.awaiting_ready += (ticket,)
            if defer:
                generations.answer_openers(step)
        case inputs.UseSettings(flag):
            step.amend_profile(**{flag: True})
            if timeouts.can_be_suspended(state):
                retire(step, "suspended")
            step.reply(ticket, not isinstance(state.process, Starting | Ready))
        case inputs.Rejudge(approval_ids):
            step.to_rejudge = approval_ids
            step.reply(ticket)
        case inputs.ReleasePrompt(turn_id):
            state.released_turn_id = turn_id
            step.reply(ticket)
        case inputs.Finishing(turn_id):
            timeouts.note_finish(step, turn_id)
            step.reply(ticket)
        case inputs.Note(notice, for_agent):
            if notice:
                step.record(notice, state.turn.id if state.turn else None)
            if for_agent:
                state.notes = (*state.notes, for_agent)[-_NOTES:]
            step.reply(ticket)
        case methods.SessionSuspend(spare_detached=True) if state.detached and not state.turn:
            step.reply(ticket)
        case methods.SessionSuspend():
            if state.turn:
                raise Busy("A turn is running. Cancel it or let it end, then suspend.")
            retire(step, "suspended")
            state.awaiting_exit += (ticket,)
        case methods.SessionArchive():
            _stop_everything(step, "archived")
            step.amend_profile(archived=True)
            step.must_sync = True
            state.awaiting_exit += (ticket,)
        case methods.SessionUnarchive():
            step.amend_profile(archived=False)
            step.must_sync = True
            step.reply(ticket)
        case inputs.Discard() if not state.provisional and _has_been_prompted(state):
            step.reply(ticket)
        case inputs.Expire() if not state.dormant or state.seq != request.last_seq:
            raise Busy("it has just been used")
        case methods.SessionDelete() | inputs.Discard():
            _stop_everything(step, "deleted")
            state.leaving = "delete"
            state.awaiting_exit += (ticket,)
        case inputs.Drain():
            state.leaving = state.leaving or "drain"
            state.awaiting_drain += (ticket,)
        case inputs.Leave() if not state.provisional and state.leaving != "delete":
            restarts.leave(step, ticket)
        case inputs.Leave() | inputs.Shutdown():
            restarts.shut_down(step, ticket)
        case inputs.Recover():
            restarts.recover(step, ticket, request)
        case inputs.Adopt():
            restarts.adopt(step, request)
            step.reply(ticket)
        case methods.SessionChange():
            raise NotImplementedError(request.method)
        case _:
            assert_never(request)


def shutting_down() -> Refused:
    return Busy("The daemon is shutting down. Try again once it is back.")


def _require_in_use(state: State) -> None:
    if state.leaving == "delete":
        raise NotFound("The session is being deleted. Create a new one.")
    if state.leaving:
        raise shutting_down()
    if state.profile.archived:
        raise Invalid("The session is archived, so it can only be read. Unarchive it first.")


def _has_been_prompted(state: State) -> bool:
    return bool(state.turn or state.queue.turns) or state.memory != "none"


def _stop_everything(step: Step, reason: str) -> None:
    drop_queued(step, step.state.queue.turns)
    turns.force(step, reason)


def _record_update(step: Step, body: events.Body) -> None:
    step.record(body, step.state.heard_turn_id)
    if isinstance(body, events.Compaction) and step.state.heard_turn_id:
        step.state.acted = True  # A compaction is the agent's whole answer to /compact.
    if isinstance(body, events.Plan):
        step.state.plan_seq = step.state.seq


def _handle_report(step: Step, report: reports.Report) -> None:
    state = step.state
    match report:
        case reports.Chunk(role, ref, content):
            turns.note_activity(step)
            if state.message is None or state.message[:2] != (role, ref):
                state.message = role, ref, step.new_id("message")
            step.record(events.Message(role, state.message[2], content), state.heard_turn_id)
        case reports.ToolUpdate():
            turns.note_activity(step)
            tool_calls.update_tool(step, report)
            if report.status in reports.CLOSED:
                job_record.stop_a_circle(step)
        case reports.OverBudget(turn_id):
            if state.turn and state.turn.id == turn_id:
                turns.ask_to_stop(step)
        case reports.Quota():
            pass  # The actor shares this with all sessions.
        case reports.SubagentSaid():
            turns.note_activity(step)
            tool_calls.subagent_said(step, report)
        case reports.Asked(routine=True):
            step.routine.append(report)
        case reports.Asked():
            turns.note_activity(step)
            tool_calls.ask(step, report)
        case reports.Questioned():
            turns.note_activity(step)
            questions.ask(step, report)
        case reports.Withdrawn(ref):
            tool_calls.withdraw(step, ref)
            questions.withdraw(step, ref)
        case reports.Steered():
            steering.answered(step, report)
        case reports.Finished():
            turns.finished(step, report)
        case reports.Spawned(pid):
            if isinstance(state.process, Starting):
                state.process = Starting(pid)
        case reports.Opened():
            generations.opened(step, report)
        case reports.Lost():
            generations.lost(step, report)
        case reports.OptionSet():
            config_options.option_set(step, report)
        # Each new process repeats these four events, so they are recorded only when they change.
        case events.Config(options):
            config_options.options_reported(step, options)
        case events.Usage():
            usage.record(step, report)
        case events.Commands(commands):
            if (names := [str(command.get("name")) for command in commands]) != state.profile.command_names:
                step.amend_profile(command_names=names)
            digest = hashlib.sha256(dumps(commands).encode()).hexdigest()
            if digest != state.profile.commands_digest:
                step.amend_profile(commands_digest=digest)
                step.record(report, state.heard_turn_id)
                state.commands_seq = state.seq
        case events.Info(title):
            if (title := title and clip(title)) != state.profile.agent_title:
                step.amend_profile(agent_title=title)
                step.record(events.Info(title), state.heard_turn_id)
        case events.SandboxRefused():
            sandbox.refused(step, report)
        case events.Plan() | events.Notice() | events.Compaction() | events.Subagent() | events.Raw():
            _record_update(step, report)
        case _:
            assert_never(report)
