"""Applies the approval rules to a step before it is committed. Rules need I/O, to resolve paths."""

import os
from collections.abc import Callable
from typing import TypeVar

import trio

from ....protocol import events
from ....providers.interface import Asked
from ...config import Safeguards
from ...policy import levels
from ...policy.judge import Judge, Verdict
from ...policy.request import PolicyRequest
from ...system.linked_worktrees import linked_worktrees
from ..core import machine, tool_calls
from ..core.state import Profile, Ready, Starting, State
from ..core.step import Step
from .resources import Resources

T = TypeVar("T")

#: Resolving paths can hang on a network file system, and Stop must not wait behind it for longer than this.
_RULES_SECONDS = 2.0
#: Each level allows more than the one before it.
_LEVELS = ("none", "ask", "reads", "edits", "all")
_UNJUDGED = Verdict("ask", "The rules could not be applied to it, since its paths could not be resolved.")


def judge_for(settings: Safeguards, level: str, check: str | None = None) -> Judge:
    return Judge([*settings.rules, *settings.saved_rules], level, settings.own_files, check)


def level_of(resources: Resources, profile: Profile) -> str:
    """A child is judged by the lowest approval level among itself and its ancestors."""
    above = resources.journal.delegation.levels_above(profile.id) if profile.parent_id else []
    return min([profile.approve, *above], key=_LEVELS.index)


def _origin_and_tree(profile: Profile) -> tuple[str | None, str | None]:
    """A worktree counts as its repository, whether Turnkeeper or the user has made it."""
    if profile.worktree:
        return profile.worktree.origin, profile.worktree.path
    for linked in linked_worktrees(os.path.realpath(profile.cwd)):
        return str(linked.main_checkout or linked.git_folder.parents[1]), str(linked.root)
    return None, None


def policy_request(profile: Profile, call: events.Call, reserved: str | None = None) -> PolicyRequest:
    origin, tree = _origin_and_tree(profile)
    call, granted = levels.as_judged(call) if profile.delegate else (call, False)
    return PolicyRequest(
        profile.provider,
        profile.cwd,
        origin,
        call,
        reserved,
        granted=granted,
        tree=tree,
        repository=profile.worktree.repository if profile.worktree else None,
    )


def call_of(state: State, approval_id: str) -> events.Call:
    return events.Call(**state.tools[state.approvals[approval_id].tool_ref].call)


async def off_the_loop(function: Callable[[], T], deadline: float) -> T | None:
    """None if the paths cannot be resolved, or not in time."""
    with trio.move_on_at(deadline):
        try:
            return await trio.to_thread.run_sync(
                function, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
            )
        except (OSError, ValueError, RecursionError):
            pass
    return None


async def apply_rules(step: Step, before: State, resources: Resources) -> None:
    """Judge the step's routine reads and new approvals. A change of level judges every open approval."""
    state = step.state
    if not (step.routine or state.approvals):
        return
    judged = before.approvals.keys() - step.to_rejudge
    due = [approval_id for approval_id in state.approvals if approval_id not in judged]
    check = job.until if (job := state.profile.job) and job.is_open else None
    judge = judge_for(resources.safeguards, level_of(resources, state.profile), check)
    deadline = trio.current_time() + _RULES_SECONDS
    for approval_id in due:
        reserved = state.approvals[approval_id].reserved
        verdict, hidden = await _judge(judge, state, call_of(state, approval_id), reserved, deadline)
        _apply(step, approval_id, verdict or _UNJUDGED, hidden)
    for asked in step.routine if isinstance(state.process, Starting | Ready) else ():
        await _screen(step, asked, judge, deadline)
    if due or step.routine:
        machine.advance(step)


async def _screen(step: Step, asked: Asked, judge: Judge, deadline: float) -> None:
    verdict, hidden = None, tuple[str, ...]()
    if any(rule.action != "allow" and rule.paths for rule in judge.rules):
        verdict, hidden = await _judge(
            judge, step.state, events.Call(**asked.tool.call), None, deadline, routine=True
        )
    if verdict is None:
        tool_calls.pass_routine(step, asked, hidden)
    elif approval_id := tool_calls.ask(step, asked):
        _apply(step, approval_id, verdict, hidden)


async def _judge(
    judge: Judge,
    state: State,
    call: events.Call,
    reserved: str | None,
    deadline: float,
    *,
    routine: bool = False,
) -> tuple[Verdict | None, tuple[str, ...]]:
    """The verdict, which for a routine read may be None, and the paths that a search must skip."""

    def decide() -> tuple[Verdict | None, tuple[str, ...]]:
        request = policy_request(state.profile, call, reserved)
        hidden = judge.hidden_paths(request) if call.kind == "search" else ()
        return judge.screen(request) if routine else judge.decide(request), tuple(hidden)

    if not judge.rules and judge.level == "ask" and not judge.check and not state.profile.delegate:
        return judge.decide(PolicyRequest("", "/", None, events.Call())), ()  # No path matters.
    return await off_the_loop(decide, deadline) or (_UNJUDGED, ())


def _apply(step: Step, approval_id: str, verdict: Verdict, hidden: tuple[str, ...]) -> None:
    if hidden:
        tool_calls.hide_paths(step, approval_id, hidden)
    if verdict.by:
        tool_calls.decide(step, approval_id, allow=verdict.action == "allow", by=verdict.by, why=verdict.why)
    else:
        tool_calls.explain(step, approval_id, verdict.why)
