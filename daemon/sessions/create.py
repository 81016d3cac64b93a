"""Making sessions, whether new, forked or imported, and deleting them, each with its worktree.

A session is provisional until its agent is ready. If creation fails, nothing is left behind.
"""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import define, evolve, frozen

from ...protocol import acp, events
from ...protocol import methods as m
from ...protocol.convert import to_json
from ...protocol.errors import Busy, Invalid, KeyConflict, Refused
from ...protocol.text import JsonObject, clip
from ...protocol.transcript import title_from
from ...providers.registry import Registry, no_such_provider
from ..changes import new_worktree
from ..changes.worktrees import free_name
from ..sandbox import admission
from ..system.sandboxed_trees import tree_around
from .actor import digest, environment, files, snapshot
from .actor.environment import StoredEnvironment
from .actor.mailbox import Pending
from .core.inputs import Discard, Expire, Open
from .core.sandbox import tell_agent
from .core.state import Profile, State
from .fork_point import ForkPoint
from .supervisor import Damaged, Supervisor

#: Sees a new session and its providers before anything is stored or made, and may raise `Refused`.
Admit: TypeAlias = Callable[[Profile, Registry], None]


@frozen
class NewChild:
    """What is particular to a session that an agent starts. Its own agent starts with its first prompt."""

    id: str
    #: The session whose environment it gets. None if the caller is an agent that runs elsewhere.
    parent_id: str | None


@frozen
class Imported:
    """What is known of an imported conversation, and its agent will not say."""

    title: str | None
    history: Sequence[events.Body]


@define
class _Draft:
    state: State
    mcp_servers: list[JsonObject]
    environment: StoredEnvironment
    worktree: m.NewWorktree | None = None
    #: For a fork: where it leaves its original, the files of its new worktree, and its first events.
    fork: ForkPoint | None = None
    files: new_worktree.Original | None = None
    #: The sandboxed worktree from which the new one is made, if there is one.
    source: m.Worktree | None = None
    #: Whether the worktree's name was not asked for, and so may be varied.
    any_name: bool = False
    prologue: Sequence[events.Body] = ()
    defer_if_crowded: bool = False
    defer: bool = False
    admit: Admit | None = None


def _chosen(config: JsonObject) -> JsonObject:
    return {name: value for name, value in config.items() if value is not None}


def _put_in_sandbox(draft: _Draft, request: m.SessionCreate, parent: Profile | None) -> None:
    """Give a new session the sandbox that it asks for, or that its parent or its directory has."""
    profile = draft.state.profile
    around = tree_around(os.path.realpath(profile.cwd))
    if parent and parent.sandbox:
        # An agent chooses neither a child's branch, nor its directory, for which it could have put a link.
        draft.worktree = draft.worktree and m.NewWorktree(f"child-{profile.id[:6]}")
        draft.state.profile = evolve(profile, worktree=None if draft.worktree else parent.worktree)
        _inherit_sandbox(draft, parent)
    elif request.sandbox or around:
        if profile.agent_session_id:
            raise Invalid("A conversation cannot be imported into a sandbox.")
        shared = profile.worktree if around and not request.sandbox else None
        if not (draft.worktree or shared) and admission.is_in_repository(profile.cwd):
            draft.worktree, draft.any_name = m.NewWorktree(admission.worktree_name(profile.title)), True
        draft.state.profile = evolve(
            profile,
            cwd=os.path.realpath(profile.cwd),
            worktree=shared,
            sandbox=m.Sandbox().widened(request.allow_hosts, request.allow_ports),
            approve=request.approve or ("all" if request.sandbox else "ask"),
        )
        tell_agent(draft.state)


def _inherit_sandbox(draft: _Draft, source: Profile) -> None:
    assert source.sandbox
    if draft.worktree and not source.worktree:
        raise Invalid("This sandbox is not in a git repository, so no worktree can be made from it.")
    draft.state.profile = evolve(draft.state.profile, sandbox=evolve(source.sandbox, refused=[]))
    tell_agent(draft.state)


class Creator:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._resources = supervisor.resources
        self._workspaces = supervisor.workspaces
        self._worktrees = supervisor.workspaces.worktrees
        self._removals = supervisor.removals
        #: The creations under way that have a key, each with its fingerprint and the scope that ends it.
        self._keyed: dict[str, tuple[str, Pending, trio.CancelScope]] = {}
        #: Held by an import from its check that no session has the conversation until it is stored.
        self._storing = trio.Lock()

    async def create(
        self,
        request: m.SessionCreate | m.SessionFork,
        imported: Imported | None,
        child: NewChild | None,
        admit: Admit | None,
    ) -> str:
        # A retry from another shell is the same request, though its environment differs.
        # The fingerprint is stored, so flags that are off are left out: a later release may add more.
        fields = {name: v for name, v in to_json(request).items() if name != "env" and v is not False}
        fields.setdefault("approve", "ask")
        fingerprint = hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
        key, pending, scope = request.key, Pending(), trio.CancelScope()
        if key is not None and key in self._keyed:
            first_fingerprint, pending, scope = self._keyed[key]
        elif key is not None and (earlier := self._resources.journal.created_with(key)):
            first_fingerprint = earlier[1]
            pending.settle(earlier[0])
        else:
            first_fingerprint = fingerprint
            draft = self._fork(request) if isinstance(request, m.SessionFork) else self._new(request, child)
            draft.admit = admit
            if imported:
                draft.state.profile = evolve(draft.state.profile, agent_title=imported.title)
                draft.prologue = imported.history
            if key is not None:
                self._keyed[key] = fingerprint, pending, scope
            # Run in the supervisor's nursery, so that a client that hangs up leaves nothing half done.
            self._supervisor.nursery.start_soon(self._create, draft, key, fingerprint, pending, scope)
        if first_fingerprint != fingerprint:
            raise KeyConflict("That key was used with other parameters. Use a new key.")
        try:
            return str(await pending.wait())
        except trio.Cancelled:
            if key is None:
                scope.cancel()  # The client has hung up, and with no key it cannot come back for the answer.
            raise

    async def abandon(self, key: str) -> None:
        if key in self._keyed:
            _, pending, scope = self._keyed[key]
            scope.cancel()
            with suppress(Refused):
                await pending.wait()
        with self._supervisor.containing(f"with the key {key}"):
            if made := self._resources.journal.created_with(key):
                worktree = self._supervisor.profile(made[0]).worktree
                async with (
                    self._removals.owing(worktree, made[0], force=False) if worktree else nullcontext()
                ):
                    await self._supervisor.ask(made[0], Discard()).wait()

    def _profile(
        self, provider: str, cwd: str, request: m.SessionCreate | m.SessionFork, stored: StoredEnvironment
    ) -> Profile:
        if provider not in (providers := environment.providers_for(self._resources, stored)):
            raise no_such_provider(provider, providers)
        id, now = secrets.token_hex(6), round(time.time(), 3)
        chosen = _chosen(request.config)
        return Profile(
            id,
            provider,
            checked_directory(cwd),
            now,
            request.title,
            chosen=chosen,
            approve=request.approve or "ask",
            has_environment=stored != StoredEnvironment(),
        )

    def _new(self, request: m.SessionCreate, child: NewChild | None) -> _Draft:
        parent = None
        if child and child.parent_id:
            parent = self._supervisor.profile(child.parent_id)
            stored = environment.load(self._resources, parent)
        else:
            stored = environment.updated(self._resources, StoredEnvironment(), request)
        profile = self._profile(request.provider, request.cwd, request, stored)
        title = request.title or title_from(request.title_from or "")
        profile = evolve(profile, title=title, delegate=bool(request.delegate))
        if child:
            profile = evolve(profile, id=child.id, parent_id=child.parent_id)
        joined = None if request.worktree else self._worktree_around(profile.cwd)
        profile = evolve(profile, agent_session_id=request.agent_session_id, worktree=joined)
        state = State(profile, provisional=True, memory="agent" if request.agent_session_id else "none")
        draft = _Draft(state, acp.complete_mcp_servers(request.mcp_servers), stored, request.worktree)
        # An import cannot be deferred: only the agent can say whether it has the conversation.
        draft.defer_if_crowded = bool(request.defer_if_crowded) and not request.agent_session_id
        draft.defer = child is not None
        _put_in_sandbox(draft, request, parent)
        return draft

    def _worktree_around(self, cwd: str) -> m.Worktree | None:
        """A session that is started inside another's worktree shares it, as a fork does."""
        holder = self._resources.journal.worktree_holder(os.path.realpath(cwd))
        with suppress(Refused):
            return self._supervisor.profile(holder).worktree if holder else None
        return None

    def _fork(self, request: m.SessionFork) -> _Draft:
        original = self._supervisor.state(request.session_id, with_tools=False)
        old = original.profile
        stored = environment.load(self._resources, old)
        name = request.worktree
        if name is None and old.worktree and not request.same_worktree:
            name = f"{old.worktree.name[:80]}-fork"
        profile = self._profile(request.provider or old.provider, old.cwd, request, stored)
        same_provider = profile.provider == old.provider
        profile = evolve(
            profile,
            title=profile.title or (old.shown_title and f"{clip(old.shown_title)} (fork)"),
            chosen=_chosen(old.chosen | request.config) if same_provider else profile.chosen,
            worktree=old.worktree if name is None else None,
            forked_from=old.id,
            delegate=old.delegate and old.parent_id is None,
            files=old.files if request.at is None else [],
        )
        servers = files.load_mcp_servers(self._resources.folder_of(old.id)) if old.has_mcp_servers else []
        fork = ForkPoint.find(self._resources.journal, original, request)
        fork_at = fork.bookmark if same_provider else None
        state = State(
            profile, provisional=True, fork_at=fork_at, notes=fork.notes(in_new_worktree=name is not None)
        )
        worktree = None if name is None else m.NewWorktree(name)
        draft = _Draft(state, servers, stored, worktree, fork=fork, any_name=request.worktree is None)
        if old.sandbox:
            _inherit_sandbox(draft, old)
            state.profile, state.fork_at = evolve(state.profile, approve=request.approve or "all"), None
        return draft

    async def _inherit(self, draft: _Draft, fork: ForkPoint) -> None:
        journal, original, id = self._resources.journal, fork.original, fork.original.profile.id
        if draft.worktree:
            draft.files = await fork.files(self._workspaces)
        told = await digest.conversation(journal, original, original.heard_turn_id)
        journal.require(id)  # If the session was deleted meanwhile, only part of it has been read.
        notice = events.Notice("info", f"Forked from session {id}", told or None, digest.FORKED)
        plan = digest.open_plan(journal, original)
        draft.prologue = [notice, plan] if plan else [notice]
        draft.state.memory = "journal" if told else "none"

    async def _create(
        self, draft: _Draft, key: str | None, fingerprint: str, pending: Pending, wanted: trio.CancelScope
    ) -> None:
        session_id = draft.state.profile.id
        outcome: object = Busy("The creation was cancelled. Ask again.")
        try:
            if draft.state.profile.sandbox:
                await self._admit(draft)
            if draft.fork:
                await self._inherit(draft, draft.fork)
            await self._store(draft, key, fingerprint)
            with wanted:
                await self._open(draft)
                outcome = session_id
        except Exception as exc:
            outcome = self._supervisor.refusal_for(session_id, exc)
        if outcome != session_id:
            with self._supervisor.containing(session_id):
                await self._undo(session_id)
        pending.settle(outcome)
        if key is not None:
            del self._keyed[key]

    async def _admit(self, draft: _Draft) -> None:
        """Refuse a sandbox that could not hold."""
        profile = draft.state.profile
        variables = environment.resolve(self._resources, draft.environment).variables()
        in_worktree = bool(draft.worktree or profile.worktree)
        await admission.require_possible(
            profile.cwd, self._resources.home, variables, in_worktree=in_worktree
        )
        if tree := tree_around(profile.cwd):
            # The new worktree begins at the commit that is checked out inside.
            holder = self._resources.journal.worktree_holder(tree) if draft.worktree else None
            if holder and (source := self._supervisor.profile(holder).worktree):
                await self._workspaces.get(source, holder)
                draft.source = source
        elif draft.worktree:
            git = await self._workspaces.git_at(profile.cwd, variables)
            if root := await git.answer("rev-parse", "--show-toplevel"):
                await admission.require_plain_repository(git.at(root))

    async def _undo(self, session_id: str) -> None:
        if not (state := self._supervisor.state(session_id)).provisional:
            return  # The agent became ready just as the client hung up, or another client has prompted it.
        await self._supervisor.ask(session_id, Discard()).wait()
        if state.unused_worktree and not self._resources.journal.holds(session_id):
            await self._removals.discard(state.unused_worktree)

    async def _store(self, draft: _Draft, key: str | None, fingerprint: str) -> None:
        journal = self._resources.journal

        async def store(profile: Profile) -> None:
            if draft.admit:
                draft.admit(profile, environment.providers_for(self._resources, draft.environment))
            draft.state.profile = evolve(profile, has_mcp_servers=bool(draft.mcp_servers))
            state, path = snapshot.write(draft.state), profile.worktree.path if profile.worktree else None
            await journal.create(profile.id, profile.provider, profile.cwd, key, fingerprint, state, path)

        profile = draft.state.profile
        if draft.worktree:
            place = self._resources.safeguards.worktrees.folder or self._resources.home.worktrees
            variables = environment.resolve(self._resources, draft.environment).variables()
            git, wanted = await self._workspaces.git_at(profile.cwd, variables), draft.worktree
            async with self._worktrees.lock:
                wanted = m.NewWorktree(await free_name(git, wanted.name)) if draft.any_name else wanted
                worktree, cwd = await self._worktrees.plan(
                    git, wanted, place, profile.id, sandboxed=profile.sandbox is not None
                )
                worktree = draft.fork.rebased(worktree) if draft.fork else worktree
                worktree = admission.with_trusted_origin(worktree, draft.source)
                # Store the session first, so that a restart knows which worktree to remove.
                await store(evolve(profile, cwd=cwd, worktree=worktree))
                await self._worktrees.add(git, worktree)
        elif profile.agent_session_id:
            async with self._storing:
                if holder := journal.holders(profile.provider).get(profile.agent_session_id):
                    raise Busy(f"Session {holder} has that conversation already. Use it, or fork it.")
                await store(profile)
        else:
            await store(profile)

    async def _open(self, draft: _Draft) -> None:
        profile = draft.state.profile
        if draft.mcp_servers:
            await files.store(self._resources.folder_of(profile.id) / files.MCP_SERVERS, draft.mcp_servers)
        if profile.has_environment:
            await environment.store(self._resources, profile.id, draft.environment)
        draft.prologue = [*draft.prologue, *environment.warnings(self._resources)]
        if draft.worktree and profile.worktree:
            variables = environment.resolve(self._resources, draft.environment)
            variables = environment.with_ports(self._resources, variables, profile.id, scratch=False)
            notices = await new_worktree.prepare(self._workspaces, profile.worktree, variables, draft.files)
            draft.prologue = [*draft.prologue, *notices]
        await self._supervisor.ask(
            profile.id, Open(draft.prologue, draft.defer_if_crowded, draft.defer)
        ).wait()

    async def delete(self, request: m.SessionDelete) -> m.Deleted:
        """Returns once the session's space is free. The session itself is gone much sooner."""
        if request.dry_run:
            with suppress(Damaged):
                if worktree := self._supervisor.profile(request.session_id).worktree:
                    await self._removals.require_no_work(worktree, request.session_id, force=request.force)
            return {}
        deleted = await self._erase(request)
        await self._supervisor.purge(request.session_id).wait()
        return deleted

    async def _erase(self, request: m.SessionDelete) -> m.Deleted:
        session_id = request.session_id
        try:
            worktree = self._supervisor.state(session_id).profile.worktree
        except Damaged:
            kept = self._resources.journal.worktree_path(session_id)
            # A damaged session has no actor, and so no process: start-up killed any earlier one.
            await self._resources.journal.erase(session_id)
            return {"worktreeKept": kept} if kept else {}
        if worktree is None:
            await self._supervisor.ask(session_id, request).wait()
            return {}
        examined = isinstance(request, Expire)  # Pruning looks for work itself.
        await self._removals.require_no_work(worktree, session_id, force=request.force, examined=examined)
        # Run in the supervisor's nursery, so that a client that hangs up does not orphan the worktree.
        self._supervisor.nursery.start_soon(self._delete_with, worktree, request, done := Pending())
        await done.wait()
        return await trio.to_thread.run_sync(self._removals.what_remains, worktree, session_id)

    async def _delete_with(self, worktree: m.Worktree, request: m.SessionDelete, done: Pending) -> None:
        try:
            async with self._removals.owing(worktree, request.session_id, force=request.force):
                await self._supervisor.ask(request.session_id, request).wait()
            done.settle(None)
        except Exception as exc:
            done.settle(self._supervisor.refusal_for(request.session_id, exc))


def checked_directory(cwd: str) -> str:
    if cwd.partition("/")[0] == "~":
        cwd = str(Path.home()) + cwd[1:]
    if not os.path.isabs(cwd):  # noqa: PTH117
        fault = "is not an absolute path"
    elif not os.path.isdir(cwd):  # noqa: PTH112 - unlike Path.is_dir, this never raises
        fault = "is not a directory" if os.path.lexists(cwd) else "does not exist"
    elif not os.access(cwd, os.X_OK):
        fault = "cannot be entered"
    else:
        return cwd.rstrip("/") or "/"
    raise Invalid(f"The folder `{clip(cwd, 1000)}` {fault}.")
