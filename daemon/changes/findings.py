"""Remembers the work that git found in each session's worktree, until something that git looked at changes.

Asking git takes tens of milliseconds for each worktree. Looking at the files' times takes no process. Ignored
folders are not looked into, so no deletion relies on what is remembered.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import asdict, evolve, frozen

from ...protocol.errors import Refused
from ...protocol.methods import Worktree
from ..git.blobs import changed_before
from ..git.command import Git, common_dir
from ..system.large_folders import stats
from .unsaved import Found
from .worktrees import own_git_dir

_FILE = "finding-1.json"
_RULES = ("config", "info/exclude", "info/attributes")
_TRUNK_COMMITS = 2000


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()


@frozen
class Refs:
    """A repository at one moment. Its trunk is the branch that its main checkout is on."""

    tips: dict[str, str]
    trunk: str | None
    #: The trunk's latest commits.
    history: frozenset[str]
    #: Digests of git's settings, and of those with all the tips.
    rules: str
    everything: str

    @classmethod
    async def read(cls, git: Git) -> "Refs":
        listing = await git.text("for-each-ref", "--format=%(HEAD)%(refname) %(objectname)")
        rows = [(line[0], *line[1:].split(" ")) for line in listing.split("\n") if line]
        tips = {name: tip for _, name, tip in rows}
        trunk = next((name for mark, name, _ in rows if mark == "*"), None)
        history = await git.text("rev-list", f"-{_TRUNK_COMMITS}", tips[trunk], "--") if trunk else ""
        # Deleting any branch rewrites the config, so its time would say too little.
        files = (common_dir(git.cwd) / name for name in _RULES)
        rules = _digest([file.read_bytes() for file in files if file.exists()])
        return cls(tips, trunk, frozenset(history.split()), rules, _digest(rules, listing))


@frozen
class Finding:
    work: str | None
    #: The paths that git ignores, and the folders of the checkouts inside the worktree.
    ignored: list[str]
    nested: list[str]
    #: The worktree's branches, and its other commits. None if the work can depend on any ref.
    branches: list[str]
    commits: list[str] | None
    #: Each of these changes with the refs or the files that the work depends on.
    refs_key: str = ""
    files_key: int = 0

    def rests_on_trunk(self, refs: Refs) -> bool:
        """Whether the trunk has all of the worktree's commits, so that no other branch can matter to it."""
        tips = (refs.tips[branch] for branch in self.branches if branch in refs.tips)
        return (
            self.commits is not None
            and refs.trunk not in self.branches
            and refs.history.issuperset([*self.commits, *tips])
        )


@frozen
class Findings:
    """One session's finding, in a file beside its checkpoints. Blocking."""

    _worktree: Worktree
    _checkpoints: Path
    _ledger: Path
    #: From before git looks at the worktree.
    _refs: Refs

    def _refs_key(self, finding: Finding) -> str:
        if not finding.rests_on_trunk(refs := self._refs):
            return refs.everything
        names = {*finding.branches, self._worktree.base_ref or ""} - {refs.trunk}
        return _digest(refs.rules, [refs.tips.get(name) for name in sorted(names)])

    def _stats(self, finding: Finding) -> Iterator[os.stat_result]:
        root, own = self._worktree.path, own_git_dir(self._worktree.repository, self._worktree.path)
        records = self._ledger, self._checkpoints / "refs/saved"
        skipped = {os.path.join(root, path.rstrip("/")) for path in finding.ignored}
        return stats(root, *finding.nested, *filter(None, [own]), *records, skipped=skipped)

    def recall(self) -> Finding | None:
        with suppress(OSError, ValueError, TypeError, Refused):  # It is only a cache.
            known = Finding(**json.loads((self._checkpoints / _FILE).read_bytes()))
            if known.refs_key == self._refs_key(known) and known.files_key == _key(self._stats(known)):
                return known
        return None

    def remember(self, found: Found, began: float) -> Finding:
        """`began` is when git began to look."""
        if found.status is None:
            return Finding(found.summary, [], [], [], None)
        branches = [f"refs/heads/{name}" for name in (self._worktree.branch, found.status.branch) if name]
        finding = Finding(found.summary, found.status.ignored, found.nested, branches, found.commits)
        with suppress(OSError, Refused):
            now = list(self._stats(finding))
            if now and changed_before(max(now, key=lambda one: one.st_ctime_ns), began):
                keyed = evolve(finding, refs_key=self._refs_key(finding), files_key=_key(now))
                (self._checkpoints / _FILE).write_text(json.dumps(asdict(keyed)))
        return finding


def _key(found: Iterable[os.stat_result]) -> int:
    return sum(one.st_ctime_ns for one in found)
