"""Gives a child its prompt: `spawn` and `send`. Every step has the call's key, so a retry repeats none."""

import hashlib
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import cast

import trio
from attrs import evolve, field, frozen

from ...protocol import methods as m
from ...protocol.acp import text_block
from ...protocol.errors import Bug, Busy, Invalid, NotFound, OverLimit, Refused, as_refusal
from ...protocol.events import Author
from ...protocol.jobs import JobSettings
from ...protocol.text import JsonObject, plural
from ...protocol.transcript import title_from
from ...providers.registry import first_available, usable_name
from ..config import Config
from ..sessions.api import Authored, NewChild, Pending, Sessions, Task
from . import budgets, status
from .api import Jobs

logger = logging.getLogger(__name__)

#: A worktree's set-up can take minutes. After this long, the call returns and the start goes on.
_REPLY_SECONDS = 10


@frozen
class Outsider:
    """An agent that runs elsewhere, and the settings that its children start with."""

    name: str
    cwd: str
    provider: str | None = None
    approve: m.Approve = "ask"
    env: JsonObject | None = field(default=None, repr=False)


@frozen
class Caller:
    #: A session's id, or an outsider's name with a prefix that no id has.
    id: str
    outsider: Outsider | None = None

    @classmethod
    def outside(cls, outsider: Outsider) -> "Caller":
        return cls(f"mcp:{outsider.name}", outsider)

    @property
    def session_id(self) -> str | None:
        return None if self.outsider else self.id


@frozen
class Spawn:
    prompt: str
    provider: str | None = None
    title: str | None = None
    #: The new worktree's name. True chooses a name.
    worktree: str | bool = False
    until: str | None = None


class Starts:
    def __init__(self, sessions: Sessions, jobs: Jobs, settings: Callable[[], Config]) -> None:
        self._sessions = sessions
        self._jobs = jobs
        self._tasks = jobs.tasks
        self._settings = settings
        self._outcomes: dict[str, Pending] = {}
        #: The keys of the starts whose callers are still there to be told of a failure.
        self._attended: list[str] = []
        #: Held from working out a child's share of the budgets until its job has that share.
        self._sharing = trio.Lock()

    async def spawn(self, caller: Caller, key: str, request: Spawn) -> str:
        """Returns the child's id. The same key gives the same child."""
        key = f"{caller.id}:{key}"
        child = hashlib.sha256(key.encode()).hexdigest()[:12]
        if key not in self._outcomes and not self._sessions.has(child, "job.key", key):
            creation = self._creation(caller, child, request)
            if request.until is not None:
                # Some agents ask for no approval of a tool call, so the rules that deny are applied here too.
                test = m.RuleTest(request.until, creation.cwd, creation.provider, creation.approve or "ask")
                await require_not_denied(self._sessions, test)
            self._require_depth(caller)
            self._begin(caller, key, child, partial(self._make, caller, creation, request))
        await self._outcome(key)
        return child

    async def send(self, caller: Caller, key: str, child: str, prompt: str) -> None:
        key = f"{caller.id}:{key}"
        arrived = any(self._sessions.has(child, kind, key) for kind in ("key", "job.key"))
        if key not in self._outcomes and not arrived:
            if self._tasks.is_starting(child):
                raise Busy("That child is still starting, or taking a prompt. Send again shortly.")
            self._begin(caller, key, child, partial(self._continue, caller, prompt))
        await self._outcome(key)

    async def stop_once_started(self, child: str) -> None:
        """Stop the child once the prompts that are now on their way to it have arrived, or failed to."""
        keys = [key for key, task in self._tasks.starting.items() if task.child == child]
        for outcome in [self._outcomes[key] for key in keys]:
            with suppress(Refused):
                await outcome.wait()
        with suppress(Refused):
            await self._tasks.stop_child(child)

    # Before a start

    def _creation(self, caller: Caller, child: str, request: Spawn) -> m.SessionCreate:
        if outsider := caller.outsider:
            providers = self._sessions.environments.providers(outsider.env)
            default = outsider.provider or self._settings().default_provider or first_available(providers)
            if (name := request.provider or default) is None:
                raise NotFound("No agent is installed. Ask the user to install one.")
            base = m.SessionCreate(
                usable_name(providers, name), outsider.cwd, approve=outsider.approve, env=outsider.env
            )
        else:
            parent = self._sessions.get(caller.id)
            wanted, approve = request.provider or parent.provider, cast(m.Approve, parent.approve)
            provider = self._sessions.environments.usable_provider(caller.id, wanted)
            config = self._sessions.state(caller.id).profile.chosen if provider == parent.provider else {}
            base = m.SessionCreate(provider, parent.cwd, config=config, approve=approve)
        name = f"child-{child[:6]}" if request.worktree is True else request.worktree or None
        return evolve(
            base,
            title=request.title or title_from(request.prompt),
            worktree=m.NewWorktree(name) if name else None,
            delegate=True,
        )

    def _require_depth(self, caller: Caller) -> None:
        if len(self._tasks.tables.ancestors(caller.id)) >= (most := self._settings().delegation.max_depth):
            message = f"Delegation goes {plural(most, 'level')} deep, and you are at the last."
            raise OverLimit(f"{message} Do this work yourself.")

    def _require_room(self, caller: Caller, child: str) -> None:
        working = {task.child for task in self._tasks.starting.values() if task.caller == caller.id}
        working.update(t.child for t in self._tasks.tables.tasks(caller.id) if not self._tasks.is_finished(t))
        if len(working - {child}) >= (most := self._settings().delegation.max_children):
            message = f"You have {most} working already, which is the limit on children."
            raise OverLimit(f"{message} Call wait, or cancel one, and then try again.")

    # The start

    def _begin(self, caller: Caller, key: str, child: str, steps: Callable[[Task], Awaitable[None]]) -> None:
        if key in self._outcomes:
            return
        self._require_room(caller, child)
        stops = self._sessions.state(caller.id).profile.stop.count if caller.session_id else 0
        task = Task(key, caller.id, child, "awaited" if caller.session_id else "kept", stops)
        self._tasks.starting[key], self._outcomes[key] = task, Pending()
        self._jobs.start_soon(self._run, task, steps)

    async def _outcome(self, key: str) -> None:
        if outcome := self._outcomes.get(key):
            self._attended.append(key)
            try:
                with trio.move_on_after(_REPLY_SECONDS):
                    await outcome.wait()
            finally:
                self._attended.remove(key)

    async def _run(self, task: Task, steps: Callable[[Task], Awaitable[None]]) -> None:
        refusal = None
        try:
            await steps(task)
        except Exception as exc:
            if isinstance(refusal := as_refusal(exc), Bug):
                logger.exception("Starting child %s hit a bug.", task.child)
            with suppress(Refused):
                if task.key in self._attended:
                    await self._tasks.tables.close([task])
                else:
                    await self._tasks.tables.fail(task, str(refusal))
        del self._tasks.starting[task.key]
        self._outcomes.pop(task.key).settle(refusal)
        self._tasks.changed(task.caller)

    async def _add(self, task: Task, *, new_child: bool) -> None:
        await self._tasks.tables.add(task, new_child=new_child)
        self._tasks.changed(task.caller)

    async def _make(self, caller: Caller, creation: m.SessionCreate, request: Spawn, task: Task) -> None:
        job = self._share(caller, request.until)
        await self._add(task, new_child=True)
        if not self._sessions.exists(task.child):
            await self._jobs.create_session(creation, job, NewChild(task.child, caller.session_id))
        await self._start_job(caller, task, request.prompt, request.until)

    async def _continue(self, caller: Caller, prompt: str, task: Task) -> None:
        child = self._sessions.get(task.child)
        owed = (
            one
            for ancestor in self._tasks.tables.ancestors(task.child)
            for one in self._tasks.tables.tasks(ancestor)
            if one.child == task.child and one.key != task.key
        )
        if (child.job and child.job.is_open) or (child.working and any(owed)):
            # The answer becomes part of the result of the work that is under way.
            author = Author("agent", caller.session_id)
            await self._sessions.start_turn(
                Authored(task.child, [text_block(prompt)], task.key, "steer", author=author)
            )
        else:
            await self._add(task, new_child=False)
            # With no check, any answer would make work that has not passed look fit to land.
            until = child.job.until if child.job and child.job.outcome != "done" else None
            await self._start_job(caller, task, prompt, until)

    def _share(self, caller: Caller, until: str | None) -> JobSettings:
        if caller.session_id is None:
            return JobSettings(until=until)
        children = sorted({task.child for task in self._tasks.tables.tasks(caller.id)})
        parent, *siblings = (
            status.of_job(self._sessions, self._sessions.state(id))
            for id in [caller.id, *filter(self._sessions.exists, children)]
        )
        return budgets.share(parent, siblings, until)

    async def _start_job(self, caller: Caller, task: Task, prompt: str, until: str | None) -> None:
        async with self._sharing:
            settings = self._share(caller, until).settings()
            total = self._sessions.get(caller.id).total_usage if caller.session_id else None
            request = m.JobStart(task.child, [text_block(prompt)], task.key, **settings)
            await self._jobs.start(request, total.currency if total else None)


async def require_not_denied(sessions: Sessions, test: m.RuleTest) -> None:
    if (verdict := await sessions.rules.test(test)).action == "deny":
        raise Invalid(f"That command may not be run. {verdict.why} Choose another.")
