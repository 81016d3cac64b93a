"""Records a checkout's files as git objects, and leaves its index, HEAD and stash alone.

A snapshot is a commit whose tree has the files. Its first parent has the index, and that one's parent is
HEAD. Its message is JSON, with what a tree cannot hold. `git fast-import` builds these from HEAD's tree and
the changed paths alone, so beyond one `git status` the cost does not grow with the checkout.
"""

import filecmp
import json
import math
import os
import re
import stat
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

import trio
from attrs import asdict, define, evolve, field, frozen

from ...protocol.errors import Reason, Refused
from ...protocol.text import JsonObject
from .command import Git, nul_terminated, unfinished_operation
from .status import ABSENT, EXECUTABLE, FILE, LINK, SUBMODULE, Status

_FORMAT = 1
_USUAL_MODES = (0o644, 0o664, 0o755, 0o775)
#: Git refuses to check out a path with such a part.
_RESERVED = re.compile(r"(^|/)(\.git|git~1)[. ]*(/|$)", re.IGNORECASE)
#: `git fast-import` builds commits on a ref. This one is emptied at the end, and so is never written.
_DRAFT = b"refs/turnkeeper/draft"

#: Why a path is left out of a snapshot.
TOO_LARGE, UNREADABLE, REPOSITORY = "too large", "not readable", "a repository of its own"


@frozen
class Snapshot:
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
    def unusual_modes(self) -> dict[str, int]:
        return {path: mode for path, mode in self.modes.items() if mode not in _USUAL_MODES}

    @property
    def content(self) -> object:
        """Equal for two snapshots of the same files on the same commit."""
        return self.tree, self.head, self.unusual_modes, self.verbatim

    @classmethod
    def from_message(cls, commit: str, tree: str, message: str) -> "Snapshot":
        try:
            fields = json.loads(message)
            if fields.pop("format") == _FORMAT:
                return cls(commit, tree, **fields)
            fault = "was made by a newer Turnkeeper. Upgrade to use it"
        except (ValueError, TypeError, KeyError, AttributeError):
            fault = "is not one that Turnkeeper made. Delete its ref under refs/turnkeeper"
        raise Refused(Reason.STORAGE_FAILED, f"The checkpoint {commit[:12]} {fault}.")

    def message(self) -> bytes:
        fields = asdict(self, filter=lambda attribute, _: attribute.name not in ("commit", "tree"))
        return json.dumps({"format": _FORMAT, **fields}).encode()


@define
class _Files:
    """The changed paths, sorted by what is on disk."""

    deleted: list[str] = field(factory=list)
    #: Each regular file's mode, as git writes it.
    regular: dict[str, str] = field(factory=dict)
    links: dict[str, bytes] = field(factory=dict)
    submodules: list[str] = field(factory=list)
    unrecorded: dict[str, str] = field(factory=dict)
    modes: dict[str, int] = field(factory=dict)


def _examine(root: str, changed: Mapping[str, str | None], named: Collection[str], largest: float) -> _Files:
    files = _Files()
    for path, mode in changed.items():
        full, found = os.path.join(root, path), None
        with suppress(FileNotFoundError, NotADirectoryError):
            found = None if mode == ABSENT else os.lstat(full)
        if found is None:
            files.deleted.append(path)
        elif mode == SUBMODULE:
            files.submodules.append(path)
        elif _RESERVED.search(path):
            files.unrecorded[path] = REPOSITORY
        elif stat.S_ISLNK(found.st_mode):
            files.links[path] = os.fsencode(os.readlink(full))
        elif not (stat.S_ISREG(found.st_mode) and os.access(full, os.R_OK)):
            files.unrecorded[path] = UNREADABLE
        elif found.st_size > largest:
            files.unrecorded[path] = TOO_LARGE
        else:
            files.regular[path] = mode or (EXECUTABLE if found.st_mode & stat.S_IXUSR else FILE)
            if path in named or stat.S_IMODE(found.st_mode) not in _USUAL_MODES:
                files.modes[path] = stat.S_IMODE(found.st_mode)
    return files


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\x00-\x1f]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))


async def _store(git: Git, paths: list[str], *options: str) -> tuple[dict[str, str], bool]:
    """Write the files as blobs. Return each one's object, and whether git warned of a lossy conversion."""
    if not paths:
        return {}, False
    git = git.with_settings({"core.safecrlf": "warn"})
    listing = b"".join(_quoted(path) + b"\n" for path in paths)
    outcome = await git.run("hash-object", "-w", "--stdin-paths", *options, stdin=listing)
    if outcome.status != 0:
        raise git.failure("hash-object", outcome)
    return dict(zip(paths, outcome.stdout.decode().split(), strict=True)), bool(outcome.complaint)


async def filtered(git: Git, paths: Collection[str]) -> list[str]:
    """Those of the paths that have a `filter` attribute."""
    if not paths:
        return []
    fields = await git.fields("check-attr", "-z", "--stdin", "filter", stdin=nul_terminated(paths))
    values = zip(fields[::3], fields[2::3], strict=True)
    return [path for path, value in values if value not in ("unspecified", "unset")]


async def _altered(git: Git, objects: Mapping[str, str], folder: str) -> list[str]:
    """The files that would come back changed from their objects. This writes to git's index and `folder`."""
    entries = nul_terminated(f"{FILE} {object}\t{path}" for path, object in objects.items())
    await git.output("update-index", "-z", "--index-info", stdin=entries)
    await git.run("checkout-index", "--all", f"--prefix={folder}/")
    _, different, missing = await trio.to_thread.run_sync(filecmp.cmpfiles, git.cwd, folder, objects, False)
    return different + missing


async def _store_verbatim(git: Git, objects: Mapping[str, str], lossy: bool) -> dict[str, str]:
    """Store byte for byte the files that `objects` do not hold exactly. `lossy` is about line endings."""
    with tempfile.TemporaryDirectory() as scratch:
        # An empty index also spares git from reading a large one.
        apart = git.with_variables(GIT_INDEX_FILE=f"{scratch}/index").with_settings(
            {"core.splitIndex": "false"}
        )
        with_filter = {path: objects[path] for path in await filtered(apart, objects)}
        # A filter that loses nothing may keep the content out of git on purpose, as encryption does.
        altered = await _altered(apart, with_filter, f"{scratch}/files") if with_filter else []
    plain = [path for path in objects if lossy and path not in with_filter]
    return (await _store(git, plain + altered, "--no-filters"))[0]


def _entries(entries: Mapping[str, tuple[str, str]]) -> list[bytes]:
    """Deletions go first, since a file may take the place of a folder."""
    return [
        b"D " + _quoted(path) if mode == ABSENT else f"M {mode} {object} ".encode() + _quoted(path)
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
    ref: str | None = None,
    own_branch: str | None = None,
    also: Iterable[str] = (),
    largest: float = math.inf,
    label: JsonObject | None = None,
) -> Snapshot:
    """Record the paths that `status` shows as changed, and `also` these. `git` is at the checkout's root."""
    named = dict.fromkeys(also)
    files = await trio.to_thread.run_sync(_examine, git.cwd, named | status.files, named, largest)
    objects, lossy = await _store(git, list(files.regular))
    entries = dict.fromkeys(files.deleted, (ABSENT, ""))
    entries |= {path: (mode, objects[path]) for path, mode in files.regular.items()}
    for path in files.submodules:
        if commit := await git.at(os.path.join(git.cwd, path)).find_commit("HEAD"):
            entries[path] = SUBMODULE, commit
    elsewhere = own_branch not in (None, status.branch)
    snapshot = Snapshot(
        commit="",
        tree="",
        time=round(time.time(), 3),
        head=status.head,
        branch=status.branch,
        tip=await git.branch_tip(own_branch) if own_branch and elsewhere else status.head,
        unrecorded=files.unrecorded | dict.fromkeys(status.repositories, REPOSITORY),
        modes=files.modes,
        verbatim=await _store_verbatim(git, objects, lossy),
        label=label or {},
        operation=unfinished_operation(git.cwd),
        conflicts=status.conflicts,
    )

    def script() -> bytes:
        lines = _commit(1, b"The index", [status.head], _entries(status.staged))
        # The further parents only keep their objects from being collected as garbage.
        parents = [":1", snapshot.tip if elsewhere else None]
        if snapshot.verbatim:
            exact = {path: (FILE, object) for path, object in snapshot.verbatim.items()}
            lines += _commit(2, b"Files before conversion", [], _entries(exact))
            parents.append(":2")
        links = [
            b"M %s inline %s\n%s" % (LINK.encode(), _quoted(path), _data(destination))
            for path, destination in files.links.items()
        ]
        lines += _commit(3, snapshot.message(), parents, _entries(entries) + links)
        lines += [b"reset " + ref.encode(), b"from :3", b""] if ref else []
        return b"\n".join([*lines, b"reset " + _DRAFT, b"", b"get-mark :3", b'ls :3 ""', b"done", b""])

    stdin = await trio.to_thread.run_sync(script)
    answers = await git.text("fast-import", "--quiet", "--force", "--done", stdin=stdin)
    commit, _, _, tree = answers.split()[:4]
    return evolve(snapshot, commit=commit, tree=tree)
