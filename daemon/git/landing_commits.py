"""Makes a landing's commits in its scratch worktree, as the user: with their identity, hooks and signing."""

import os

from attrs import frozen

from .command import Git
from .snapshots import Snapshot

_LISTED_COMMITS = 100


class CommitFailed(Exception):
    """The text is what git, or a hook, had to say."""


@frozen
class Committer:
    #: Git, in the scratch worktree, with hooks off.
    git: Git
    #: The folder of the hooks that apply in the user's own checkout. The merged tree's could be the agent's.
    hooks: str

    async def _with_hooks(self, *arguments: str, stdin: bytes = b"") -> None:
        outcome = await self.git.with_settings({"core.hooksPath": self.hooks}).run(*arguments, stdin=stdin)
        if outcome.status != 0:
            raise CommitFailed(outcome.complaint)

    async def commit(self, tree: str, message: str, parent: str, merged: str | None = None) -> str:
        """Check out `tree` and commit it. With `merged`, the commit is a merge."""
        await self.git.output("reset", "--quiet", "--hard", parent)
        if merged:
            # The tree is known already, so this only notes the second parent.
            await self.git.output("merge", "--quiet", "--no-ff", "--no-commit", "--strategy=ours", merged)
        await self.git.output("read-tree", "--reset", "-u", tree)
        if merged:
            await self._with_hooks("hook", "run", "--ignore-missing", "pre-merge-commit")
        await self._with_hooks("commit", "--quiet", "--file=-", stdin=os.fsencode(message))
        return await self.git.text("rev-parse", "HEAD")

    async def squash(self, tip: str, tree: str, subject: str, commits: list[str], message: str | None) -> str:
        """Commit `tree` on `tip`. `commits` selects the commits whose subjects the default message lists."""
        options = ("--reverse", "--no-merges", "--no-commit-header", f"-{_LISTED_COMMITS}", "--format=* %s")
        listed = await self.git.text("rev-list", *options, *commits, "--")
        return await self.commit(tree, message or f"{subject}\n\n{listed}", tip)

    async def merge(
        self, tip: str, tree: str, work: Snapshot, subject: str, merge_subject: str, message: str | None
    ) -> str:
        """Keep the work's commits, add one for what was uncommitted, and merge them if `tip` has moved on."""
        assert work.head
        head = work.head
        if await self.git.changes(head, work.commit):
            head, message = await self.commit(work.commit, message or subject, head), None
        if message is None and await self.git.is_ancestor(tip, head):
            await self.git.output("reset", "--quiet", "--hard", head)
            return head
        return await self.commit(tree, message or merge_subject, tip, merged=head)
