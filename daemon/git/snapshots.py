"""Records a checkout's files as git objects, and leaves its index, HEAD and stash alone.

A snapshot is a commit whose tree has the files. Its first parent has the index, and that one's parent is
HEAD. Its message is JSON, with what a tree cannot hold. `git fast-import` builds these from HEAD's tree and
the changed paths alone, so beyond one `git status` the cost does not grow with the checkout.
"""

import json
import time
from collections.abc import Collection, Iterable, Mapping
from typing import ClassVar

import trio
from attrs import asdict, evolve, field, frozen

from ...protocol.errors import StorageError
from ...protocol.text import JsonObject
from .blobs import REPOSITORY, USUAL_MODES, Hashed, Limits, store_files
from .command import ABSENT, FILE, SUBMODULE, Entry, Git, quoted
from .status import Status, unfinished_operation

_FORMAT = 1
#: `git fast-import` builds commits on a ref. This one is emptied at the end, and so is never written.
_DRAFT = b"refs/turnkeeper/draft"
#: With these, every object is written as a file of its own, where `PrivateRepository` looks for it.
_LOOSE = {"fastimport.unpackLimit": str(2**31 - 1), "core.bigFileThreshold": "2047m"}


@frozen
class Snapshot:
    #: The format in which `git for-each-ref` lists snapshots for `from_rows`.
    ROW: ClassVar[str] = "%(refname) %(objectname) %(tree) %(subject)"

    commit: str
    tree: str
    time: float
    head: str | None
    #: The branch that was checked out, and the tip of the worktree's own branch.
    branch: str | None
    tip: str | None
    #: Why each of these paths was left out. The tree has it as the index did.
    unrecorded: dict[str, str]
    #: The permissions of changed files, if they are unusual, and of the files that the caller named.
    #: A tree holds only whether a file is executable.
    modes: dict[str, int]
    #: The objects that hold changed files byte for byte, if a filter or a line-ending conversion loses any.
    verbatim: dict[str, str]
    #: Whatever the caller wants to find here again.
    label: JsonObject
    #: The git command that was unfinished, such as "rebase", and the conflicts as `Status` has them.
    operation: str | None = None
    conflicts: dict[str, list[str]] = field(factory=dict)

    @property
    def index(self) -> str:
        return f"{self.commit}^"

    @property
    def tracked_objects(self) -> list[str]:
        """What the checkout's own repository needs, for its index and its branches to be as they were."""
        stages = (stage.split() for stages in self.conflicts.values() for stage in stages)
        return [self.index, *filter(None, [self.tip]), *(one[1] for one in stages if one[0] != SUBMODULE)]

    @property
    def unusual_modes(self) -> dict[str, int]:
        return {path: mode for path, mode in self.modes.items() if mode not in USUAL_MODES}

    @property
    def content(self) -> object:
        """Equal for two snapshots of the same files on the same commit."""
        return self.tree, self.head, self.unusual_modes, self.verbatim

    @classmethod
    def from_rows(cls, listing: str) -> dict[str, "Snapshot"]:
        rows = (line.split(" ", 3) for line in listing.split("\n") if line)
        return {ref: cls._from_message(*rest) for ref, *rest in rows}

    @classmethod
    def _from_message(cls, commit: str, tree: str, message: str) -> "Snapshot":
        try:
            fields = json.loads(message)
            if fields.pop("format") == _FORMAT:
                return cls(commit, tree, **fields)
            fault = "was made by a newer Turnkeeper. Upgrade to use it"
        except (ValueError, TypeError, KeyError, AttributeError):
            fault = "is not one that Turnkeeper made. Delete its ref"
        raise StorageError(f"The checkpoint {commit[:12]} {fault}.")

    def message(self) -> bytes:
        fields = asdict(self, filter=lambda attribute, _: attribute.name not in ("commit", "tree"))
        return json.dumps({"format": _FORMAT, **fields}).encode()


def _entries(entries: Mapping[str, Entry]) -> list[bytes]:
    """Deletions go first, since a file may take the place of a folder."""
    return [
        b"D " + quoted(path) if mode == ABSENT else f"M {mode} {object} ".encode() + quoted(path)
        for path, (mode, object) in sorted(entries.items(), key=lambda item: item[1][0] != ABSENT)
    ]


def _data(content: bytes) -> bytes:
    return b"data %d\n%s" % (len(content), content)


def _commit(mark: int, message: bytes, parents: Iterable[str | None], entries: list[bytes]) -> list[bytes]:
    committer = b"committer Turnkeeper <turnkeeper@localhost> %d +0000" % time.time()
    lines = [b"reset " + _DRAFT, b"commit " + _DRAFT, b"mark :%d" % mark, committer, _data(message)]
    for number, parent in enumerate(filter(None, parents)):
        lines.append(f"{'merge' if number else 'from'} {parent}".encode())
    return [*lines, *entries, b""]


async def take_snapshot(
    git: Git,
    status: Status,
    *,
    own_branch: str | None = None,
    also: Collection[str] = (),
    instead: Mapping[str, Entry] = {},
    limits: Limits | None = None,
    hashed: Hashed | None = None,
    label: JsonObject | None = None,
) -> Snapshot:
    """Record the paths that `status` shows as changed, and `also` these. `git` is at the checkout's root.

    The paths in `instead` get those entries, whatever their files hold.
    """
    git = git.with_settings(_LOOSE)
    status = evolve(status, files={path: mode for path, mode in status.files.items() if path not in instead})
    files = await store_files(git, status, also, limits or Limits(), {} if hashed is None else hashed)
    elsewhere = own_branch not in (None, status.branch)
    snapshot = Snapshot(
        commit="",
        tree="",
        time=round(time.time(), 3),
        head=status.head,
        branch=status.branch,
        tip=await git.branch_tip(own_branch) if own_branch and elsewhere else status.head,
        unrecorded=files.unrecorded
        | {path: REPOSITORY for path in status.repositories if path not in instead},
        modes=files.modes,
        verbatim=files.verbatim,
        label=label or {},
        operation=await unfinished_operation(git),
        conflicts=status.conflicts,
    )

    def script() -> bytes:
        lines = _commit(1, b"The index", [status.head], _entries(status.staged))
        # The further parents only keep their objects from being collected as garbage.
        parents = [":1", snapshot.tip if elsewhere else None]
        if snapshot.verbatim:
            exact = {path: Entry(FILE, object) for path, object in snapshot.verbatim.items()}
            lines += _commit(2, b"Files before conversion", [], _entries(exact))
            parents.append(":2")
        lines += _commit(3, snapshot.message(), parents, _entries({**files.entries, **instead}))
        return b"\n".join([*lines, b"reset " + _DRAFT, b"", b"get-mark :3", b'ls :3 ""', b"done", b""])

    stdin = await trio.to_thread.run_sync(script)
    answers = await git.text("fast-import", "--quiet", "--force", "--done", stdin=stdin)
    commit, _, _, tree = answers.split()[:4]
    return evolve(snapshot, commit=commit, tree=tree)
