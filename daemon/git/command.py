"""Runs git, and asks it the small questions that several parts of this package have."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from attrs import evolve, field, frozen

from ...protocol.errors import Reason, Refused
from ...protocol.limits import MIB
from ...protocol.text import clip
from ...providers.config.command import inherited_environment
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ..system import run_program

_SECONDS = 600
_OUTPUT_BYTES = 256 * MIB
_NAMED_PATHS = 10
_SETTINGS = {
    # Hooks can be files of the checkout, which an agent may have written.
    "core.hooksPath": "/dev/null",
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "submodule.recurse": "false",
    # Maintenance in the background would be killed when its command ends.
    "maintenance.auto": "false",
}
#: For the commits that only Turnkeeper reads, so that they need no identity of the user's.
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Turnkeeper"), ("EMAIL", "turnkeeper@localhost"))
}
#: The file that git keeps while each operation is unfinished. `git OPERATION --quit` forgets it.
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply/rebasing": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def invalid(message: str) -> Refused:
    return Refused(Reason.INVALID_PARAMS, message)


def named(paths: Iterable[str]) -> str:
    """The first few paths, for a message."""
    ordered = sorted(paths)
    more = f" and {len(ordered) - _NAMED_PATHS:,} more" if ordered[_NAMED_PATHS:] else ""
    return ", ".join(map(clip, ordered[:_NAMED_PATHS])) + more


def short_name(ref: str) -> str:
    return re.sub("^refs/(heads|remotes)/", "", ref)


def nul_terminated(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def split_fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def git_dir(checkout: str) -> Path:
    """The checkout's own git folder. Unlike git, this never looks in the folders above `checkout`."""
    link = Path(checkout, ".git")
    try:
        if link.is_dir():
            return link
        return Path(checkout, os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n"))
    except OSError as exc:
        raise invalid(f"{checkout} is no longer a git checkout ({exc.strerror}).") from None


def unfinished_operation(checkout: str) -> str | None:
    folder = git_dir(checkout)
    return next((operation for name, operation in _UNFINISHED.items() if (folder / name).exists()), None)


@frozen
class Merge:
    tree: str
    conflicts: list[str]


@frozen
class Difference:
    old_mode: str
    new_mode: str
    old_object: str
    new_object: str


@frozen
class Git:
    """Git, in one directory. A command that fails raises `Refused`, except through `run`."""

    trees: TreeManager
    cwd: str = "/"
    env: Mapping[str, str] = field(factory=inherited_environment)
    _variables: Mapping[str, str] = field(factory=dict)
    _settings: Mapping[str, str] = _SETTINGS

    def at(self, cwd: str | Path) -> "Git":
        return evolve(self, cwd=str(cwd))

    def with_variables(self, **variables: str) -> "Git":
        return evolve(self, variables={**self._variables, **variables})

    def with_settings(self, settings: Mapping[str, str]) -> "Git":
        return evolve(self, settings={**self._settings, **settings})

    async def run(
        self, *arguments: str, stdin: bytes = b"", keep: int = _OUTPUT_BYTES
    ) -> run_program.Outcome:
        env = {**self.env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **self._variables}
        settings = (word for name, value in self._settings.items() for word in ("-c", f"{name}={value}"))
        command = Command(("git", *settings, *arguments), env)
        return await run_program.run(self.trees, command, self.cwd, _SECONDS, stdin, keep)

    def failure(self, subcommand: str, outcome: run_program.Outcome) -> Refused:
        cause = clip(outcome.complaint, 500) or "Its output is too long."
        return invalid(f"`git {subcommand}` failed in {self.cwd}. ({cause})")

    async def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        outcome = await self.run(*arguments, stdin=stdin)
        if outcome.status != 0 or outcome.truncated:
            raise self.failure(arguments[0], outcome)
        return outcome.stdout

    async def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(await self.output(*arguments, stdin=stdin)).removesuffix("\n")

    async def fields(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that was given `-z`."""
        return split_fields(await self.output(*arguments, stdin=stdin))

    async def answer(self, *arguments: str) -> str | None:
        """The output of a command whose failure only means that there is no answer."""
        outcome = await self.run(*arguments)
        return os.fsdecode(outcome.stdout).removesuffix("\n") if outcome.status == 0 else None

    async def root(self) -> str:
        outcome = await self.run("rev-parse", "--show-toplevel")
        if outcome.status is None:
            raise self.failure("rev-parse", outcome)
        if outcome.status:
            raise invalid(f"{self.cwd} is not in a git checkout. ({clip(outcome.complaint, 500)})")
        return os.fsdecode(outcome.stdout).removesuffix("\n")

    async def common_dir(self) -> str:
        return os.path.realpath(os.path.join(self.cwd, await self.text("rev-parse", "--git-common-dir")))

    async def find_commit(self, name: str) -> str | None:
        if "\0" in name:
            return None
        return await self.answer("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    async def branch_tip(self, branch: str) -> str | None:
        """`branch` must be a branch's exact name: `main~1` is none."""
        ref = f"refs/heads/{branch}"
        return None if "\0" in ref else await self.answer("show-ref", "--verify", "--hash", ref)

    async def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        return await self.answer("merge-base", "--is-ancestor", ancestor, descendant) is not None

    async def changes(self, old: str, new: str) -> dict[str, str]:
        """Each path that differs between two trees, with its status: A, D, M or T."""
        fields = await self.fields("diff-tree", "-r", "-z", "--name-status", "--no-renames", old, new)
        return dict(zip(fields[1::2], fields[::2], strict=True))

    async def differences(self, old: str, new: str) -> dict[str, Difference]:
        """Each path that differs between two trees, with its entry in both."""
        options = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
        fields = await self.fields("diff-tree", *options, old, new)
        lines = zip(fields[::2], fields[1::2], strict=True)
        return {path: Difference(*line[1:].split()[:4]) for line, path in lines}

    async def checkout_of(self, branch: str) -> str | None:
        """The folder in which the branch is checked out, if there is one."""
        path = ""
        for line in await self.fields("worktree", "list", "--porcelain", "-z"):
            if line.startswith("worktree "):
                path = line.removeprefix("worktree ")
            elif line == f"branch refs/heads/{branch}" and os.path.isdir(path):
                return path
        return None

    async def private_commit(self, tree: str, *parents: str) -> str:
        """A commit that no branch will have."""
        words = (word for parent in dict.fromkeys(parents) for word in ("-p", parent))
        git = self.with_variables(**_IDENTITY)
        return await git.text("commit-tree", "--no-gpg-sign", "-m", "Turnkeeper", *words, tree)

    async def merge(self, ours: str, theirs: str) -> Merge:
        """Merge two commits without touching any checkout."""
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        outcome = await self.run("merge-tree", *options, ours, theirs)
        if outcome.status not in (0, 1) or not outcome.stdout:
            raise self.failure("merge-tree", outcome)
        tree, *conflicts = split_fields(outcome.stdout)
        # A few conflicts, such as a folder that was renamed to two places, belong to no file.
        return Merge(tree, conflicts or ["."] * outcome.status)

    async def delete_refs(self, prefix: str) -> None:
        commands = await self.output("for-each-ref", "--format=delete %(refname)", prefix)
        await self.output("update-ref", "--stdin", stdin=commands)
