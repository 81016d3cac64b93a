"""Remembers the work that git found in each session's worktree, until something that git looked at changes.

Asking git takes tens of milliseconds for each worktree. Looking at the files' times takes no process. Ignored
folders are not looked into, so what is remembered is never enough to remove a worktree.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from attrs import asdict, evolve, field, frozen

from ...protocol.errors import Refused
from ...protocol.methods import Worktree
from ..git.blobs import changed_before
from ..git.command import Git, common_dir
from ..system.large_folders import stats
from .services import Workspaces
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
    time: float = field(factory=time.time)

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
    #: The files and folders that the work was found from, and the paths in them that git ignores.
    places: list[str] = field(factory=list)
    ignored: list[str] = field(factory=list)
    #: The worktree's branches, and the one that it came from.
    branches: list[str] = field(factory=list)
    base_ref: str = ""
    #: The worktree's other commits. None if the work can depend on any ref.
    commits: list[str] | None = None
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

    def key_of(self, refs: Refs) -> str:
        if not self.rests_on_trunk(refs):
            return refs.everything
        names = sorted({*self.branches, self.base_ref} - {refs.trunk})
        return _digest(refs.rules, [refs.tips.get(name) for name in names])

    def stats(self) -> Iterator[os.stat_result]:
        return stats(*self.places, skipped=set(self.ignored))


def recall(checkpoints: Path, refs: Refs) -> Finding | None:
    """A session's finding, if it still holds. It is in a file beside the session's checkpoints. Blocking."""
    with suppress(OSError, ValueError, TypeError):  # It is only a cache.
        known = Finding(**json.loads((checkpoints / _FILE).read_bytes()))
        if known.refs_key == known.key_of(refs) and known.files_key == _key(known.stats()):
            return known
    return None


def remember(workspaces: Workspaces, id: str, worktree: Worktree, found: Found, refs: Refs) -> Finding:
    """`refs` are from before git looked at the worktree. Blocking."""
    finding, checkpoints = Finding(found.summary), workspaces.home.checkpoints(id)
    if found.status is None:
        return finding
    with suppress(OSError, Refused):
        records = workspaces.ledger_folder(worktree), checkpoints / "refs/saved"
        places = worktree.path, *found.nested, own_git_dir(worktree.repository, worktree.path), *records
        finding = Finding(
            found.summary,
            [str(place) for place in places if place],
            [os.path.join(worktree.path, path.rstrip("/")) for path in found.status.ignored],
            [f"refs/heads/{name}" for name in (worktree.branch, found.status.branch) if name],
            worktree.base_ref or "",
            found.commits,
        )
        now = list(finding.stats())
        if now and changed_before(max(now, key=lambda one: one.st_ctime_ns), refs.time):
            keyed = evolve(finding, refs_key=finding.key_of(refs), files_key=_key(now))
            (checkpoints / _FILE).write_text(json.dumps(asdict(keyed)))
    return finding


def _key(found: Iterable[os.stat_result]) -> int:
    return sum(one.st_ctime_ns for one in found)
