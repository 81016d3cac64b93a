"""A change of daemon: what the old one leaves to its successor, and what the successor makes of it."""

import math

from attrs import evolve

from . import timeouts
from .endings import end_turn, retire
from .inputs import Adopt, AgentReports, Recover
from .state import Preparing, Ready, Starting, State, Stopping, Stuck, Ticket
from .step import Step


def note_progress(state: State, reports: AgentReports) -> None:
    state.batch = max(state.batch, reports.batch)
    _forget_orders(state, reports.orders_seen)


def _forget_orders(state: State, seen: int) -> None:
    if seen > state.orders_seen:
        state.outbox, state.orders_seen = state.outbox[seen - state.orders_seen :], seen


def can_adopt(state: State, pid: int | None, batches: range, orders: int) -> bool:
    """Whether the journal and the holder agree on this agent's pid, batches and orders. A backup may not.

    `batches` are the numbers after which the holder can carry on, and `orders` is how many it has received.
    """
    return (
        isinstance(state.process, Starting | Ready)
        and not state.provisional
        and state.process.pid in (None, pid)
        and state.batch in batches
        and 0 <= orders - state.orders_seen <= len(state.outbox)
    )


def adopt(step: Step, request: Adopt) -> None:
    state = step.state
    _forget_orders(state, request.orders_seen)
    step.effects += state.outbox
    # Without a daemon the agent could not be heard, and nobody could answer it. A Stop keeps its deadline.
    timeouts.note_activity(step)
    state.approvals = {
        id: evolve(approval, expires_at=approval.expires_at + request.away)
        for id, approval in state.approvals.items()
    }
    state.offers = {
        ref: evolve(one, answer_by=one.answer_by + request.away) for ref, one in state.offers.items()
    }
    state.changes = tuple(evolve(change, deadline=change.deadline + request.away) for change in state.changes)
    state.preview_at = step.now if any(tool.preview_due for tool in state.tools.values()) else math.inf


def recover(step: Step, ticket: Ticket, request: Recover) -> None:
    state, problem = step.state, request.problem
    if version := request.incompatible_holder:
        cause = f"It ran under Turnkeeper {version}, whose agents this version cannot take over."
        step.notice(
            "incompatible", "warning", "The agent was stopped", f"{cause} The next prompt resumes it."
        )
    if isinstance(process := state.process, Stopping):
        # The kill in progress ended with the old actor. From Stuck, `retire` starts the kill again.
        step.move_process(Stuck(process.pid, process.reason, process.announced))
    retire(step, problem.reason if problem else "interrupted", problem)
    state.changes = ()
    if not (request.keep_undelivered and isinstance(state.turn, Preparing) and not state.queue.held):
        end_turn(step, "failed" if problem else "interrupted", error=problem)
    state.leaving = "delete" if state.provisional else None
    state.awaiting_exit += (ticket,)


def leave(step: Step, ticket: Ticket) -> None:
    state = step.state
    if timeouts.can_be_suspended(state):
        retire(step, "suspended")
    state.leaving = "restart"
    if isinstance(state.process, Stopping):
        state.awaiting_exit += (ticket,)
    else:
        step.reply(ticket)


def shut_down(step: Step, ticket: Ticket) -> None:
    state = step.state
    retire(step, "shutdown")
    end_turn(step, "interrupted")
    # A provisional session with a worktree is left for the next start, which has time to remove both.
    erased = state.leaving == "delete" or (state.provisional and not state.unused_worktree)
    state.leaving = "delete" if erased else "shutdown"
    state.awaiting_exit += (ticket,)
