"""Tries a command against the approval rules, and saves the rules for an approval."""

import os
from collections.abc import Callable
from typing import TypeVar

import trio
from attrs import evolve

from ...protocol import events
from ...protocol import methods as m
from ...protocol.errors import Invalid, NotFound, StorageError
from ...protocol.text import JsonObject, clip
from ...providers.model.provider import PRESETS
from ...providers.registry import no_such_provider
from .. import config
from ..policy import saved
from ..policy.judge import Verdict
from ..system.config_file import BadConfig, read_text
from ..system.home_files import write_atomically
from .actor.auto_approve import call_of, judge_for, off_the_loop, policy_request
from .core.inputs import Rejudge
from .core.state import Profile
from .supervisor import Supervisor

T = TypeVar("T")

_SECONDS = 10


async def _resolving(function: Callable[[], T]) -> T:
    if (result := await off_the_loop(function, trio.current_time() + _SECONDS)) is None:
        raise Invalid("The paths in the request cannot be resolved.")
    return result


class Rules:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._resources = supervisor.resources
        self._home = supervisor.resources.home
        self._saving = trio.Lock()

    async def test(self, request: m.RuleTest) -> Verdict:
        if not os.path.isabs(request.cwd):  # noqa: PTH117
            raise Invalid("`cwd` must be an absolute path.")
        if request.provider and request.provider not in [*self._resources.providers, *PRESETS]:
            raise no_such_provider(request.provider, self._resources.providers)
        profile = Profile("", request.provider or "", request.cwd, 0)
        if holder := self._resources.journal.worktree_holder(request.cwd):
            profile = evolve(profile, worktree=self._supervisor.profile(holder).worktree)
        judge = judge_for(self._resources.safeguards, request.approve)
        call = events.Call(kind="execute", raw_input={"command": request.command})
        return await _resolving(lambda: judge.decide(policy_request(profile, call)))

    async def save(self, request: m.RuleSave) -> m.SavedRules:
        path = self._home.saved_rules
        async with self._saving:
            state = self._supervisor.state(request.session_id)
            if request.approval_id not in state.approvals:
                raise NotFound(f"No approval `{clip(request.approval_id)}` is open there.")
            call = call_of(state, request.approval_id)
            # The rules must not lean on this session's level, which another session may not have.
            judge = judge_for(self._resources.safeguards, "ask")
            try:
                rules = await _resolving(
                    lambda: saved.narrowest_rules(judge, policy_request(state.profile, call))
                )
                if rules:
                    await self._add(rules)
            except (saved.CannotSave, BadConfig) as exc:
                raise Invalid(f"No rule was saved. {exc}") from None
            except OSError as exc:
                raise StorageError(f"Cannot write {path}: {exc.strerror}.") from None
        await self._settle_others(request)
        return {"rules": rules, "path": str(path)}

    async def _settle_others(self, saved_for: m.RuleSave) -> None:
        """Judge each other waiting request again. The client answers the one that it saved the rule for."""
        for session_id in self._resources.journal.wakeful():
            with self._supervisor.containing(session_id):
                waiting = frozenset(self._supervisor.state(session_id).approvals) - {saved_for.approval_id}
                if waiting:
                    await self._supervisor.ask(session_id, Rejudge(waiting)).wait()

    async def _add(self, rules: list[JsonObject]) -> None:
        text = saved.with_rules(read_text(self._home.saved_rules), rules)
        parsed = config.parse_saved_rules(self._home, text, self._resources.providers)
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(write_atomically, self._home.saved_rules, text)
        self._resources.safeguards = evolve(self._resources.safeguards, saved_rules=parsed)
