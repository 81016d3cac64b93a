"""Applies the approval rules to a step before it is committed. Rules need I/O, to resolve paths."""

import os
from collections.abc import Sequence

import trio

from ....protocol import events
from ...policy.request import PolicyRequest
from ...policy.rules import Rule, Verdict, decide
from ..core import machine
from ..core.state import Profile
from ..core.step import Step

#: Resolving paths can hang on a network file system, and Stop must not wait behind it for longer than this.
_RULES_SECONDS = 2.0


def _decide(rules: Sequence[Rule], profile: Profile, request: events.ApprovalRequested) -> Verdict | None:
    tree = profile.worktree
    origin = tree.repository + os.path.realpath(profile.cwd).removeprefix(tree.path) if tree else None
    try:
        return decide(rules, profile.approve, PolicyRequest(profile.provider, profile.cwd, origin, request))
    except (OSError, ValueError, RecursionError):
        return None


async def apply_rules(step: Step, rules: Sequence[Rule]) -> None:
    profile = step.state.profile
    if not step.state.approvals or (not rules and profile.approve == "ask"):
        return
    with trio.move_on_after(_RULES_SECONDS):
        for request in [event.body for event in step.events]:
            if isinstance(request, events.ApprovalRequested) and request.approval_id in step.state.approvals:
                verdict = await trio.to_thread.run_sync(
                    _decide, rules, profile, request, abandon_on_cancel=True, limiter=trio.CapacityLimiter(1)
                )
                if verdict:
                    machine.decide(step, request.approval_id, allow=verdict.allow, by=verdict.by)
