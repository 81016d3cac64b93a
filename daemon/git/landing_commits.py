"""Makes a landing's commits in its scratch worktree, and hands over the submodule commits that they need.

The commits are made as the user: with their identity, hooks and signing.
"""

import os
import re
from collections.abc import Awaitable, Callable, Mapping

from attrs import evolve, frozen

from ...protocol.errors import Invalid
from ...protocol.limits import MIB
from ...providers.interface import Command
from ..system import run_program
from .checkout_files import is_folder
from .command import SUBMODULE, Changes, Git, is_checkout
from .snapshots import Snapshot

_LISTED_COMMITS, _HOOK_SECONDS = 100, 600
#: The hooks that making a commit can run.
_HOOKS = (
    *("pre-merge-commit", "pre-commit", "prepare-commit-msg", "commit-msg", "post-commit"),
    *("post-index-change", "reference-transaction"),
)
_RUN_HOOK = """set -e
if [ ! -e "$1" ]; then
    echo "The hook $1 is beyond a link that git tracks, which an agent could have landed." >&2
    echo "The sandbox follows no such link. Set core.hooksPath to the real folder." >&2
    exit 1
fi
shift
file=$(git rev-parse --git-path COMMIT_EDITMSG)
cat > "$file"
[ "$2" != commit-msg ] || set -- "$@" -- "$file"
hooks=$1; shift
git -c core.hooksPath="$hooks" hook run --ignore-missing "$@" >&2
cat "$file"
"""
#: Control characters, and those that reorder text. Either could make a log show what it does not hold.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# Only version 2 of the protocol lets any commit be fetched by its id.
_FETCH_SETTINGS = {"protocol.file.allow": "always", "protocol.version": "2"}
_FETCH = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")


class CommitFailed(Exception):
    """The text is what git, or a hook, had to say."""

    def __init__(self, said: str, status: int | None = None) -> None:
        super().__init__(said)
        #: Git's exit status, if it was `git commit` that failed.
        self.status = status


@frozen
class Committer:
    #: Git, with hooks off. To commit, it must be in the scratch worktree.
    git: Git
    #: The folder of the hooks that apply in the user's own checkout. The merged tree's could be the agent's.
    hooks: str
    #: Gives the variables with which a hook uses the scratch tree's Python environment.
    hook_variables: Callable[[], Awaitable[Mapping[str, str]]] | None = None

    @classmethod
    async def for_checkout(cls, git: Git, checkout: str) -> "Committer":
        # `core.hooksPath` may be relative to the checkout. Its links stay, for a sandbox to judge them.
        folder = await git.at(checkout).with_hooks(None).text("rev-parse", "--git-path", "hooks")
        return cls(git, os.path.join(checkout, folder).rstrip("/"))

    async def runs_programs(self) -> bool:
        """Whether merging and committing could run a hook or a merge driver of the user's."""
        configured = await self.git.answer("config", "--get-regexp", r"^(hook\..+\.event|merge\..+\.driver)$")
        return bool(configured) or any(os.path.exists(os.path.join(self.hooks, name)) for name in _HOOKS)

    async def _variables(self) -> Mapping[str, str]:
        return await self.hook_variables() if self.hook_variables else self.git.env

    async def _with_hooks(self, *arguments: str, stdin: bytes = b"") -> None:
        git = self.git
        if not git.sandbox:
            git = evolve(git.with_hooks(self.hooks), env=await self._variables())
        outcome = await git.run(*arguments, stdin=stdin)
        if outcome.status != 0:
            raise CommitFailed(outcome.output_tail, outcome.status if arguments[0] == "commit" else None)

    async def _hook(self, name: str) -> None:
        if self.git.sandbox:
            await self._hook_in_sandbox(name)
        else:
            await self._with_hooks("hook", "run", "--ignore-missing", name)

    async def _has_hook(self, name: str) -> bool:
        listed = await self.git.answer("config", "--get-regexp", r"^hook\..+\.event$", f"^{name}$")
        return bool(listed) or os.path.exists(os.path.join(self.hooks, name))

    async def _hook_in_sandbox(self, name: str, message: bytes = b"") -> bytes:
        """The hook is the user's, but it runs the tree's files. Returns the message as it has left it."""
        if not await self._has_hook(name):
            return message
        # Husky's hooks are in `.husky/_`, and run the scripts beside that folder.
        read = [self.hooks.removesuffix("/_"), file := os.path.join(self.hooks, name)]
        argv = "/bin/sh", "-c", _RUN_HOOK, "sh", file if os.path.exists(file) else "/", self.hooks, name
        command = await self.git.confined(Command(argv, await self._variables()), read)
        outcome = await run_program.run(self.git.trees, command, self.git.cwd, _HOOK_SECONDS, message, MIB)
        if outcome.status != 0:
            raise CommitFailed(outcome.output_tail)
        return outcome.stdout

    async def _stage(self, tree: str, parent: str, merged: str | None = None) -> None:
        await self.git.output("reset", "--quiet", "--hard", parent)
        if merged:
            # The tree is known already, so this only notes the second parent.
            options = ("--quiet", "--no-ff", "--no-commit", "--no-verify-signatures", "--strategy=ours")
            await self.git.output("merge", *options, merged)
        await self.git.output("read-tree", "--reset", "-u", tree)

    async def commit(self, tree: str, message: str, parent: str, merged: str | None = None) -> str:
        """Check out `tree` and commit it. With `merged`, the commit is a merge."""
        await self._stage(tree, parent, merged)
        if merged:
            await self._hook("pre-merge-commit")
        text = os.fsencode(_UNSAFE.sub("", message))
        if self.git.sandbox:
            await self._hook("pre-commit")
            text = await self._hook_in_sandbox("commit-msg", text + b"\n")
            # What a hook stages inside is not committed, so the check must not see it either.
            await self.git.output("read-tree", "--reset", "-u", tree)
        await self._with_hooks("commit", "--quiet", "--cleanup=whitespace", "--file=-", stdin=text)
        return await self.git.text("rev-parse", "HEAD")

    async def subjects(self, commits: list[str]) -> str:
        """A list for a squash's message. `commits` are arguments of `rev-list`, or empty."""
        options = ("--reverse", "--no-merges", "--no-commit-header", f"-{_LISTED_COMMITS}", "--format=* %s")
        return await self.git.text("rev-list", *options, *commits, "--") if commits else ""

    async def check_messages(self, commits: list[str]) -> None:
        """Show the `commit-msg` hook the messages of commits that may have been made without it."""
        if await self._has_hook("commit-msg"):
            options = ("--no-merges", "--no-commit-header", "--format=%x00%B")
            with self.git.scratch_folder() as folder:
                for message in (await self.git.output("rev-list", *options, *commits, "--")).split(b"\0")[1:]:
                    if self.git.sandbox:
                        await self._hook_in_sandbox("commit-msg", message)
                        continue
                    (file := folder / "COMMIT_EDITMSG").write_bytes(message)
                    await self._with_hooks("hook", "run", "--ignore-missing", "commit-msg", "--", str(file))

    async def _follows(self, tip: str, head: str) -> bool:
        """Whether `tip` is among the first parents of `head`."""
        rows = await self.git.text("rev-list", "--first-parent", "--parents", head, f"^{tip}", "--")
        return head == tip or rows.rpartition("\n")[2].split()[1:2] == [tip]

    async def merge(
        self, tip: str, tree: str, work: Snapshot, default: str, merge_subject: str, message: str | None
    ) -> str:
        """Keep the work's commits, add one for what was uncommitted, and merge them if `tip` has moved on."""
        assert work.head
        head = work.head
        forward = await self._follows(tip, head) and work.tree == tree
        if await self.git.differences(head, work.commit):
            head, message = await self.commit(work.commit, message or default, head), None
        if message is not None or not forward:
            return await self.commit(tree, message or merge_subject, tip, merged=head)
        # The agent's commits may have met no hook: Husky's, for one, are missing from every worktree.
        await self._stage(head, tip)
        await self._hook("pre-commit")
        await self.git.output("reset", "--quiet", "--hard", head)
        return head


async def hand_over_commits(source: Git, destination: str, changes: Changes) -> None:
    """Fetch into `destination`'s submodules the unpushed commits that the changes refer to.

    Each worktree has its own submodules, so `destination` would otherwise lack them.
    """
    for path, entry in changes.items():
        own, copy = source.at(os.path.join(source.cwd, path)), source.at(os.path.join(destination, path))
        commit, is_plain = entry.new.object, entry.new.mode == SUBMODULE and not is_checkout(own.cwd)
        if is_plain and is_folder(own.cwd) and os.listdir(own.cwd):
            cause = f"Git has {path} as a repository, which it no longer is, so its files would not land"
            raise Invalid(f"{cause}. Run `git rm --cached` on it in the worktree, and land again.")
        if entry.new.mode != SUBMODULE or not is_checkout(own.cwd) or not await own.find_commit(commit):
            continue
        if await own.text("rev-list", "-1", commit, "--not", "--remotes"):
            if not is_checkout(copy.cwd):
                cause = f"The work needs the commit {commit[:12]}, which only the submodule {own.cwd} has"
                raise Invalid(f"{cause}. Push it, or check out that submodule in {copy.cwd}, and land again.")
            refspec = f"{commit}:refs/turnkeeper/landed/{commit}"
            await copy.with_settings(_FETCH_SETTINGS).output(*_FETCH, own.cwd, refspec)
        await hand_over_commits(own, copy.cwd, await own.differences(await own.empty_tree(), commit))
