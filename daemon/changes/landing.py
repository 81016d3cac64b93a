"""Lands a worktree's work on a branch, or takes a landing back, whole or not at all.

The new commit is made and checked in a scratch tree. Only then does the branch move. The session's own
worktree is never changed.
"""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial

import trio
from attrs import evolve, field, frozen

from ...protocol.errors import Busy, Invalid, Refused
from ...protocol.methods import SessionLand
from ...providers.config.environment import Environment
from ..git import advance
from ..git.command import Changes, Git, common_dir, named, short_name
from ..git.landing_commits import CommitFailed, Committer, hand_over_commits
from ..git.refs import Move
from ..git.snapshots import Snapshot
from ..git.transition import Afterwards
from . import guards, overlap
from .ledger import Landed, Moved
from .scratch import ScratchTree
from .services import Workspaces
from .transitions import Purpose
from .workspace import Work, Workspace

#: A landing's entry in the branch's reflog begins with this.
REASON = "turnkeeper: land"


@frozen
class Outcome:
    #: As in `methods.Landed`.
    kind: str
    files: list[str] = field(factory=list)
    output: str = ""
    #: For "check_failed" and "commit_failed": the exit status of the check, or of git.
    status: int | None = None
    #: For "blocked": the checkout that has the files.
    checkout: str | None = None
    #: If the branch has moved: from where to where, and how each file changed.
    move: Move | None = None
    changes: Changes = field(factory=dict)
    #: Whether the commits were squashed unasked, to leave by-products out of them.
    squashed: bool = False
    #: The commit that the worktree began at, if it has been dropped from the branch and so stays out.
    lost_base: str | None = None
    #: For "check_failed": whether the merge added nothing to the worktree's own files.
    is_own_tree: bool = False


@frozen
class _Plan:
    """What landing the work would do to the branch."""

    tip: str
    #: The files that the branch would have, and how they differ from the tip's.
    tree: str
    changes: Changes
    #: Arguments of `rev-list`, for the session's own commits that are new to the branch. Empty if none is.
    commits: list[str]
    #: Likewise, for those that a merge would bring: the same, and any that an earlier landing squashed.
    brought: list[str]
    #: As in `Landed`.
    upstream: str | None
    #: The commit that the work goes on top of.
    onto: str
    squash: bool
    #: These two are as in `Outcome`.
    squashed: bool
    lost_base: str | None


@frozen
class Landing:
    """One session's dealings with one branch."""

    _id: str
    _workspaces: Workspaces
    _workspace: Workspace
    branch: str
    #: The session's directory, and its environment for the set-up and the check.
    _cwd: str
    _environment: Environment

    @property
    def _git(self) -> Git:
        return self._workspace.repository

    @property
    def _ref(self) -> str:
        return f"refs/heads/{self.branch}"

    async def _until_it_holds(self, attempt: Callable[[str], Awaitable[Outcome | None]]) -> Outcome:
        """`attempt` is given the branch's tip. It returns None if the branch has moved meanwhile.

        Once an attempt has moved the branch, nothing on the way back may yield to a cancellation.
        """
        async with self._workspaces.lock(f"{common_dir(self._git.cwd)} {self._ref}"):
            seconds = self._workspaces.settings().check_timeout
            deadline = trio.current_time() + (seconds or math.inf)
            while not (outcome := await attempt(await self._git.text("rev-parse", "--verify", self._ref))):
                if trio.current_time() > deadline:
                    cause = f"`{self.branch}` kept moving for {seconds:g} s (`check_timeout`)"
                    raise Busy(f"{cause}, so nothing has changed. Try again.")
            return outcome

    async def _blocked(self, checkout: str | None, changes: Changes) -> Outcome | None:
        await advance.require_settled(self._git, self.branch, checkout)
        files = await advance.files_in_the_way(self._git.at(checkout), changes) if checkout else []
        return Outcome("blocked", files, checkout=checkout) if files else None

    async def _move(self, kind: str, old: str, new: str, landings: list[Landed]) -> Outcome | None:
        """Move the branch and its checkout, and put `landings` in the ledger. None if it has moved."""
        git, move, worktree = self._git, Move(self._ref, old, new), self._workspace.worktree
        checkout, purpose = await git.checkout_of(self.branch), Purpose("landing", self._workspace.session_id)
        if checkout and common_dir(git.cwd).samefile(checkout):
            raise Invalid(f"Git does not say where `{self.branch}` is checked out. Start the session there.")
        changes, reason = await git.differences(old, new), "turnkeeper: take a landing back"
        if kind == "landed":
            reason = f"{REASON} {worktree.branch}"
            await hand_over_commits(self._workspace.git, checkout or worktree.origin, changes)
        async with self._workspaces.transitions.changing(git, checkout, purpose) as transition:
            if await git.branch_tip(self.branch) != old or await git.checkout_of(self.branch) != checkout:
                return None
            if blocked := await self._blocked(checkout, changes):
                return blocked
            renames = await self._workspace.ledger.draft(landings, Moved(self._id, kind, new))
            afterwards = Afterwards(renames=renames)
            try:
                if checkout:
                    await advance.advance(transition, move, changes, reason, afterwards)
                else:
                    await transition.complete((), [move], reason, afterwards)
            except Refused:
                if not await transition.settle():
                    if await git.branch_tip(self.branch) != old:
                        return None
                    raise
        return Outcome(kind, list(changes), move=move, changes=changes)

    @asynccontextmanager
    async def _scratch(self, tip: str, check: str | None) -> AsyncIterator[tuple[ScratchTree, Committer]]:
        """Checking out a large tree takes seconds, so that is done only if a program is to see the files."""
        git, worktree, trees = self._git, self._workspace.worktree, self._workspaces.scratch
        committer = await Committer.for_checkout(git, worktree.origin)
        has_hooks = await committer.runs_programs()
        sparse = not (
            check
            or has_hooks
            or self._workspaces.settings().setup_for(worktree).command
            or any(os.path.exists(f"{root}/.gitmodules") for root in (worktree.path, worktree.origin))
        )
        async with trees.open(git, worktree, tip, self._environment, sparse=sparse) as scratch:
            variables = scratch.hook_variables if has_hooks else None
            yield scratch, evolve(committer, git=scratch.git, hook_variables=variables)

    # Landing

    async def land(self, request: SessionLand, work: Work, default_message: str) -> Outcome:
        return await self._until_it_holds(partial(self._land_on, request, work, default_message))

    async def _land_on(self, request: SessionLand, work: Work, default: str, tip: str) -> Outcome | None:
        snapshot, ledger, output = work.snapshot, self._workspace.ledger, ""
        async with self._scratch(tip, request.check) as (scratch, committer):
            if isinstance(plan := await self._plan(scratch.git, tip, work, squash=request.squash), Outcome):
                return plan
            stopped = None if request.force else await self._guard(scratch.git, work, plan)
            if not (stopped or scratch.sparse):  # `_move` decides this, but asking now may save a long check.
                stopped = await self._blocked(await self._git.checkout_of(self.branch), plan.changes)
            if stopped:
                return await self._unless_moved(tip, stopped)
            await scratch.set_up(plan.tree)
            try:
                new = await self._commit(committer, plan, snapshot, request.message, default)
            except CommitFailed as failure:
                return Outcome("commit_failed", list(plan.changes), str(failure), failure.status)
            if request.check:
                output = (checked := await scratch.check(request.check, self._cwd)).output_tail
                if checked.status != 0:
                    changed, is_own = list(plan.changes), plan.tree == snapshot.tree
                    failed = Outcome("check_failed", changed, output, checked.status, is_own_tree=is_own)
                    return await self._unless_moved(tip, failed)
            await ledger.keep(snapshot)
            landed = Landed(self.branch, snapshot.commit, new, tip, plan.upstream)
            outcome = await self._move("landed", tip, new, [*ledger.landings(), landed])
        return outcome and evolve(outcome, output=output, squashed=plan.squashed, lost_base=plan.lost_base)

    async def _commit(
        self, committer: Committer, plan: _Plan, work: Snapshot, message: str | None, default: str
    ) -> str:
        if plan.squash:
            message = message or f"{default}\n\n{await committer.subjects(plan.commits)}"
            new = await committer.commit(plan.tree, message, plan.onto)
        else:
            await committer.check_messages(plan.brought)
            merging = f"Merge branch '{self._workspace.worktree.branch}' into {self.branch}"
            new = await committer.merge(plan.tip, plan.tree, work, default, merging, message)
        await self._require_none_staged_by_hooks([new, "--not", plan.tip, str(work.head)], plan.changes)
        return new

    async def _unless_moved(self, tip: str, failure: Outcome) -> Outcome | None:
        return failure if await self._git.branch_tip(self.branch) == tip else None

    async def _by_products_in(self, commits: list[str], meant: Iterable[str], *options: str) -> set[str]:
        """The by-products that the commits touch. `meant` has the paths that the landing is to change."""
        by_products = self._workspace.by_products
        paths = await self._git.touched(commits, *options) if by_products.has_any() else set()
        return by_products.ever(paths.difference(meant))

    async def _require_none_staged_by_hooks(self, commits: list[str], meant: Iterable[str]) -> None:
        """The scratch tree has the by-products of its own set-up, and a hook may run `git add -A`."""
        if paths := await self._by_products_in(commits, meant, "--diff-filter=A"):
            raise CommitFailed(f"A hook added files that are not work: {named(paths)}. Have git ignore them.")

    async def _lost_base(self, tip: str, head: str) -> str | None:
        """The commit that the worktree began at, if its branch has since been rewritten or deleted."""
        git, worktree = self._git, self._workspace.worktree
        if worktree.existing_branch or not worktree.base_ref or await git.is_ancestor(worktree.base, tip):
            return None
        tips = await git.answer("rev-list", "--walk-reflogs", worktree.base_ref, "--")  # None if it is gone.
        if (tips is not None and worktree.base not in tips) or not await git.is_ancestor(worktree.base, head):
            return None
        return None if (await self._upstream(tip, head))[0] else worktree.base

    async def _plan(self, git: Git, tip: str, work: Work, *, squash: bool) -> _Plan | Outcome:
        """`git` is in the scratch tree, since a merge takes its attributes from the files."""
        files, head = work.snapshot.commit, str(work.snapshot.head)
        common = await overlap.find(git, self._workspace.ledger, tip, work.snapshot)
        lost_base = await self._lost_base(tip, head)
        tree, conflicts = await git.merge(*await common.sides(files, lost_base))
        if conflicts:
            return Outcome("conflict", conflicts, lost_base=lost_base)
        if not (changes := await git.differences(tip, tree)):
            return Outcome("unchanged")
        if dropped := (await common.dropped()).keys() & changes.keys():
            return Outcome("takes_back", sorted(dropped))

        upstream, source = await self._upstream(tip, head)
        theirs = [tip, upstream] if upstream else [tip]
        earlier = [*theirs, *common.snapshots, *filter(None, [lost_base])]
        commits = [] if await git.is_reachable(head, *earlier) else [head, "--not", *earlier]
        brought = [head, "--not", *theirs]
        squashed = not squash and bool(await self._by_products_in(brought, changes))
        squash = squash or squashed or bool(lost_base) or not (commits or upstream)
        if squash and upstream and not await git.is_ancestor(tip, upstream):
            cause = f"A squash would swallow commits of {source} that `{self.branch}` lacks"
            raise Invalid(f"{cause}. Bring `{self.branch}` up to date with {source}, and land again.")
        onto = (squash and upstream) or tip
        return _Plan(tip, tree, changes, commits, brought, upstream, onto, squash, squashed, lost_base)

    async def _upstream(self, tip: str, head: str) -> tuple[str | None, str]:
        """The work's last commit that is someone else's and that the branch lacks, and where it is from."""
        git, worktree, found, source = self._git, self._workspace.worktree, tip, ""
        refs = await git.with_upstreams(self._ref, worktree.base_ref or self._ref)
        refs += [] if worktree.base_ref else [worktree.base]
        for ref in sorted(set(refs) - {self._ref, f"refs/heads/{worktree.branch}"}):
            shared = await git.answer("merge-base", head, ref)
            if shared and not await git.is_reachable(shared, tip, found):
                found, source = shared, short_name(ref) if ref.startswith("refs/") else ref[:12]
        return (found if source else None), source

    async def _guard(self, git: Git, work: Work, plan: _Plan) -> Outcome | None:
        if git.sandbox:
            origin = self._workspace.worktree.origin
            for checkout in {origin, await self._git.checkout_of(self.branch) or origin}:
                if programs := guards.run_outside(plan.changes, checkout, self._git.env["PATH"]):
                    return Outcome("runs_outside", programs)
        if marked := await guards.conflict_markers(git, plan.onto, plan.tree):
            return Outcome("conflict_markers", marked)
        kept, worktree = [] if plan.squash else plan.brought, self._workspace.worktree
        own = plan.changes if plan.onto == plan.tip else await git.differences(plan.onto, plan.tree)
        users = self._git.at(worktree.origin)
        if back := await guards.submodules_moved_back(users, own, worktree.base, plan.onto, plan.tree):
            return Outcome("submodule_behind", back)
        copies = await guards.ignored_copies(self._workspace, work, plan.onto, own, kept)
        pairs = "\n".join(f"{path} is a copy of {twin}" for path, twin in copies.items() if path != twin)
        return Outcome("ignored_copy", sorted(copies), pairs) if copies else None

    # Taking a landing back

    async def take_back(self, landed: Landed) -> Outcome:
        return await self._until_it_holds(partial(self._take_back_from, landed))

    async def _take_back_from(self, landed: Landed, tip: str) -> Outcome | None:
        landings = self._workspace.ledger.landings()
        if (await self._workspace.ledger.standing(tip)).last != landed:
            raise Busy(f"The landings on `{self.branch}` have just changed. Look again.")
        if landed.old is None:
            raise Invalid(f"It is not known what came before {landed.result[:12]}. Use `git revert`.")
        # Others may have fetched what was pushed, so that is reverted even if it is the tip.
        if tip == landed.result and not await self._git.is_reachable(tip, "--remotes"):
            return await self._move("taken_back", tip, landed.old, [one for one in landings if one != landed])
        async with self._scratch(tip, None) as (scratch, committer):
            git = scratch.git
            if (merge := await landed.back_out(git, tip)).conflicts:
                return Outcome("conflict", merge.conflicts)
            if not (files := list(await git.differences(tip, merge.tree))):
                return Outcome("unchanged")
            message = f"Revert the landing of {self._workspace.worktree.branch}\n\n"
            message += f"This reverts {landed.old[:12]}..{landed.result[:12]}."
            await scratch.set_up(merge.tree)
            try:
                new = await committer.commit(merge.tree, message, tip)
                await self._require_none_staged_by_hooks([new, "--not", tip], files)
            except CommitFailed as failure:
                return Outcome("commit_failed", files, str(failure), failure.status)
            reverted = [evolve(one, revert=new) if one == landed else one for one in landings]
            return await self._move("taken_back", tip, new, reverted)
