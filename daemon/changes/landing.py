"""Lands a worktree's work on a branch, or takes a landing back, whole or not at all.

The new commit is made and checked in a scratch tree. Only then does the branch move. The session's own
worktree is never changed.
"""

import math
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio
from attrs import evolve, field, frozen

from ...protocol.errors import Busy, Invalid, Refused
from ...protocol.methods import SessionLand
from ...providers.config.environment import Environment
from ..git import advance
from ..git.command import Difference, Git, common_dir, named, short_name
from ..git.landing_commits import CommitFailed, Committer
from ..git.landing_submodules import hand_over_commits
from ..git.refs import Move
from ..git.transition import Afterwards
from . import guards
from .bases import with_upstream
from .ledger import Landed, Moved, Standing
from .scratch import ScratchTree
from .services import Workspaces
from .transitions import Purpose
from .work import Work
from .workspace import Workspace

#: A landing's entry in the branch's reflog begins with this.
REASON = "turnkeeper: land"


@frozen
class Outcome:
    #: As in `methods.Landed`.
    kind: str
    files: list[str] = field(factory=list)
    output: str = ""
    #: For "check_failed": the check's exit status.
    status: int | None = None
    #: For "blocked": the checkout that has the files.
    checkout: str | None = None
    #: If the branch has moved: from where to where, and how each file changed.
    move: Move | None = None
    changes: dict[str, Difference] = field(factory=dict)
    #: Whether the commits were squashed unasked, to leave by-products out of them.
    squashed: bool = False
    #: The commit that the worktree began at, if it has been dropped from the branch and so stays out.
    lost_base: str | None = None


@frozen
class _History:
    """What becomes of the work's commits."""

    #: Arguments of `rev-list`, for those that are the session's own and new to the branch.
    commits: list[str]
    #: Likewise, for those that a merge would bring: the same, and any that an earlier landing squashed.
    brought: list[str]
    #: As in `Landed`.
    upstream: str | None
    #: The commit that the work goes on top of.
    onto: str
    squash: bool
    has_by_products: bool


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

    async def _blocked(self, checkout: str | None, old: str, new: str) -> Outcome | None:
        await advance.require_settled(self._git, self.branch, checkout)
        files = await advance.changes_in_the_way(self._git.at(checkout), old, new) if checkout else []
        return Outcome("blocked", files, checkout=checkout) if files else None

    async def _move(self, kind: str, old: str, new: str, landings: list[Landed]) -> Outcome | None:
        """Move the branch and its checkout, and put `landings` in the ledger. None if it has moved."""
        git, move, worktree = self._git, Move(self._ref, old, new), self._workspace.worktree
        checkout, purpose = await git.checkout_of(self.branch), Purpose("landing", self._workspace.session_id)
        if checkout and common_dir(git.cwd).samefile(checkout):
            raise Invalid(f"Git does not say where `{self.branch}` is checked out. Start the session there.")
        outcome = Outcome(kind, move=move, changes=await git.differences(old, new))
        reason = f"{REASON} {worktree.branch}" if kind == "landed" else "turnkeeper: take a landing back"
        async with self._workspaces.transitions.changing(git, checkout, purpose) as transition:
            if await git.branch_tip(self.branch) != old or await git.checkout_of(self.branch) != checkout:
                return None
            if blocked := await self._blocked(checkout, old, new):
                return blocked
            afterwards = Afterwards(
                renames=await self._workspace.ledger.draft(landings, Moved(self._id, kind, new))
            )
            try:
                if checkout:
                    await advance.advance(transition, move, reason, afterwards)
                else:
                    await transition.complete((), [move], reason, afterwards)
            except Refused:
                if not await transition.settle():
                    if await git.branch_tip(self.branch) != old:
                        return None
                    raise
        return evolve(outcome, files=list(outcome.changes))

    @asynccontextmanager
    async def _scratch(self, tip: str, check: str | None = None) -> AsyncIterator[ScratchTree]:
        """Checking out a large tree takes seconds, so that is done only if a program is to see the files."""
        worktree = self._workspace.worktree
        sparse = not (
            check
            or self._workspaces.settings().setup_for(worktree).command
            or any(os.path.exists(f"{root}/.gitmodules") for root in (worktree.path, worktree.origin))
            or await (await Committer.for_checkout(self._git, worktree.origin)).runs_programs()
        )
        async with self._workspaces.scratch.open(self._git, worktree, tip, sparse=sparse) as scratch:
            yield scratch

    async def _prepare(self, scratch: ScratchTree, tree: str) -> Committer:
        if not scratch.sparse:
            await scratch.set_up(tree, self._workspaces.settings(), self._environment)
        return await Committer.for_checkout(scratch.git, self._workspace.worktree.origin)

    # Landing

    async def land(self, request: SessionLand, work: Work, default_message: str) -> Outcome:
        async def attempt(tip: str) -> Outcome | None:
            async with self._scratch(tip, request.check) as scratch:
                return await self._land_on(tip, scratch, request, work, default_message)

        return await self._until_it_holds(attempt)

    async def _land_on(
        self, tip: str, scratch: ScratchTree, request: SessionLand, work: Work, default_message: str
    ) -> Outcome | None:
        git, snapshot, ledger = scratch.git, work.snapshot, self._workspace.ledger
        standing = await ledger.standing(tip, head=snapshot.head)
        lost_base = await self._lost_base(tip, str(snapshot.head))
        # The merge runs in the scratch tree, since git takes its attributes from the files.
        if isinstance(tree := await _merged(git, tip, snapshot.commit, standing, lost_base), Outcome):
            return evolve(tree, lost_base=lost_base)
        files = list(changes := await git.differences(tip, tree))
        history = await self._history(tip, work, files, standing, lost_base, squash=request.squash)
        stopped = None if request.force else await self._guard(git, history, tree, changes)
        if stopped := stopped or await self._blocked(await self._git.checkout_of(self.branch), tip, tree):
            return await self._unless_moved(tip, stopped)
        committer = await self._prepare(scratch, tree)
        try:
            if history.squash:
                new = await committer.squash(
                    history.onto, tree, default_message, history.commits, request.message
                )
            else:
                await committer.check_messages(history.brought)
                merging = f"Merge branch '{self._workspace.worktree.branch}' into {self.branch}"
                new = await committer.merge(tip, tree, snapshot, default_message, merging, request.message)
            await self._require_none_staged_by_hooks([new, "--not", tip, str(snapshot.head)], files)
        except CommitFailed as failure:
            return Outcome("commit_failed", files, str(failure))
        output, settings = "", self._workspaces.settings()
        if request.check:
            checked = await scratch.check(request.check, self._cwd, settings, self._environment)
            output = checked.complaint
            if checked.status != 0:
                return await self._unless_moved(tip, Outcome("check_failed", files, output, checked.status))
        checkout = await self._git.checkout_of(self.branch) or self._workspace.worktree.origin
        await hand_over_commits(self._workspace.git, checkout, tip, new)
        await ledger.keep(snapshot)
        landed = Landed(self.branch, snapshot.commit, new, tip, history.upstream)
        outcome = await self._move("landed", tip, new, [*ledger.landings(), landed])
        return outcome and evolve(
            outcome, output=output, squashed=history.has_by_products, lost_base=lost_base
        )

    async def _unless_moved(self, tip: str, failure: Outcome) -> Outcome | None:
        return failure if await self._git.branch_tip(self.branch) == tip else None

    async def _by_products_in(self, commits: list[str], meant: list[str], *options: str) -> set[str]:
        """The by-products that the commits touch. `meant` has the paths that the landing is to change."""
        paths = await guards.touched(self._git, commits, *options)
        return self._workspace.by_products.ever(paths.difference(meant))

    async def _require_none_staged_by_hooks(self, commits: list[str], meant: list[str]) -> None:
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

    async def _history(
        self,
        tip: str,
        work: Work,
        files: list[str],
        standing: Standing,
        lost_base: str | None,
        *,
        squash: bool,
    ) -> _History:
        git, head = self._git, str(work.snapshot.head)
        upstream, source = await self._upstream(tip, head)
        brought = [head, "--not", tip, *filter(None, [upstream])]
        commits = [*brought, *standing.snapshots, *filter(None, [lost_base])]
        has_by_products = not squash and bool(await self._by_products_in(brought, files))
        has_commits = upstream or await git.text("rev-list", "-1", *commits, "--")
        squash = squash or has_by_products or bool(lost_base) or not has_commits
        if squash and upstream and not await git.is_ancestor(tip, upstream):
            cause = f"A squash would swallow commits of {source} that `{self.branch}` lacks"
            raise Invalid(f"{cause}. Bring `{self.branch}` up to date with {source}, and land again.")
        return _History(commits, brought, upstream, (squash and upstream) or tip, squash, has_by_products)

    async def _upstream(self, tip: str, head: str) -> tuple[str | None, str]:
        """The work's last commit that is someone else's and that the branch lacks, and where it is from."""
        git, worktree, found, source = self._git, self._workspace.worktree, tip, ""
        refs = await with_upstream(git, worktree.base_ref) if worktree.base_ref else [worktree.base]
        refs += await with_upstream(git, self._ref)
        for ref in sorted(set(refs) - {self._ref, f"refs/heads/{worktree.branch}"}):
            shared = await git.answer("merge-base", head, ref)
            if shared and not await git.is_reachable(shared, tip, found):
                found, source = shared, short_name(ref) if ref.startswith("refs/") else ref[:12]
        return (found if source else None), source

    async def _guard(
        self, git: Git, history: _History, tree: str, changes: dict[str, Difference]
    ) -> Outcome | None:
        if git.sandbox:
            origin = self._workspace.worktree.origin
            for checkout in {origin, await self._git.checkout_of(self.branch) or origin}:
                if programs := guards.run_outside(changes, checkout, self._git.env["PATH"]):
                    return Outcome("runs_outside", programs)
        if marked := await guards.conflict_markers(git, history.onto, tree):
            return Outcome("conflict_markers", marked)
        kept = [] if history.squash else history.brought
        copies = await guards.ignored_copies(self._git, self._workspace.worktree, history.onto, tree, kept)
        pairs = "\n".join(f"{path} is a copy of {twin}" for path, twin in copies.items() if path != twin)
        return Outcome("ignored_copy", sorted(copies), pairs) if copies else None

    # Taking a landing back

    async def take_back(self, landed: Landed) -> Outcome:
        async def attempt(tip: str) -> Outcome | None:
            landings = self._workspace.ledger.landings()
            if (await self._workspace.ledger.standing(tip)).last != landed:
                raise Busy(f"The landings on `{self.branch}` have just changed. Look again.")
            if landed.old is None:
                raise Invalid(f"It is not known what came before {landed.result[:12]}. Use `git revert`.")
            # Others may have fetched what was pushed, so that is reverted even if it is the tip.
            if tip == landed.result and not await self._git.is_reachable(tip, "--remotes"):
                return await self._move(
                    "taken_back", tip, landed.old, [one for one in landings if one != landed]
                )
            async with self._scratch(tip) as scratch:
                if isinstance(new := await self._revert(scratch, tip, landed), Outcome):
                    return new
                reverted = [evolve(one, revert=new) if one == landed else one for one in landings]
                return await self._move("taken_back", tip, new, reverted)

        return await self._until_it_holds(attempt)

    async def _revert(self, scratch: ScratchTree, tip: str, landed: Landed) -> str | Outcome:
        git = scratch.git
        opposite = await git.private_commit(f"{await landed.without_the_work(git)}^{{tree}}", landed.result)
        if (merge := await git.merge(tip, opposite)).conflicts:
            return Outcome("conflict", merge.conflicts)
        if not (changes := await git.differences(tip, merge.tree)):
            return Outcome("unchanged")
        message = f"Revert the landing of {self._workspace.worktree.branch}\n\n"
        message += f"This reverts {str(landed.old)[:12]}..{landed.result[:12]}."
        try:
            new = await (await self._prepare(scratch, merge.tree)).commit(merge.tree, message, tip)
            await self._require_none_staged_by_hooks([new, "--not", tip], list(changes))
        except CommitFailed as failure:
            return Outcome("commit_failed", list(changes), str(failure))
        return new


async def _merged(git: Git, tip: str, work: str, standing: Standing, lost_base: str | None) -> str | Outcome:
    """The tree that the branch would have, or why there is none to land."""
    if (merge := await git.merge(*await _linked(git, tip, work, standing, lost_base))).conflicts:
        return Outcome("conflict", merge.conflicts)
    if not (changes := await git.differences(tip, merge.tree)):
        return Outcome("unchanged")
    if standing.last and (dropped := await _dropped(git, standing.last, work) & changes.keys()):
        return Outcome("takes_back", sorted(dropped))
    return merge.tree


async def _linked(
    git: Git, tip: str, work: str, standing: Standing, lost_base: str | None
) -> tuple[str, str]:
    """The tip and the work as two commits whose merge base is what the branch has of the work."""
    # No history links the branch to work that was squashed or uncommitted. This makes the link.
    landed = standing.snapshots
    # Work that was reverted is still in the branch's history, so the merge is shown the history before it.
    history = standing.reverted.earlier if standing.reverted else [tip]
    if lost_base:  # With that in its history, the branch counts as having removed what it lacks of it.
        history = [*history, lost_base]
    elif standing == Standing():
        return tip, work
    return (
        await git.private_commit(f"{tip}^{{tree}}", *history, *landed),
        await git.private_commit(f"{work}^{{tree}}", work, *landed),
    )


async def _dropped(git: Git, last: Landed, work: str) -> set[str]:
    """The files in which landed changes are gone from the worktree, with no history to show that it is meant.

    Landed work still looks uncommitted there, so it may only have been tidied away, as by `git stash`.
    """
    if await git.is_ancestor(last.result, work):
        return set()
    # Merging the landed work in again brings back what is gone. What was edited further conflicts instead.
    again = await git.merge(work, last.snapshot)
    return (await git.differences(work, again.tree)).keys() - again.conflicts
