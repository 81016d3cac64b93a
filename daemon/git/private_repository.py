"""A repository for snapshots, apart from the user's, so that no push, mirror or prune there sees them.

It borrows the user's objects up to one commit, the floor, which the worktree's branch has in its history and
so keeps from `git gc`. Whatever a kept snapshot needs above the floor is here: in `objects` if it was written
here, and in `copied` if the user's repository had it first. Git LFS's files are treated alike, in `lfs`.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

import trio
from attrs import frozen

from ..system.records import read_record, write_record
from .command import Git, common_dir, lines, on_disk, quoted
from .snapshots import Snapshot

_FORMAT = 2
_CONFIG = "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectFormat = {}\n"
_LFS_POINTER_BYTES = 1024
_LFS_POINTER = re.compile(rb"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)


@frozen
class _Borrowed:
    floor: str
    #: The last HEAD whose history above the floor has been copied.
    head: str | None = None


def lfs_file(name: str) -> Path:
    """Where Git LFS keeps the file with this hash, within its folder."""
    return Path("objects", name[:2], name[2:4], name)


def _link_lfs_files(names: Iterable[str], source: Path, destination: Path) -> None:
    for name in names:
        original, copy = source / lfs_file(name), destination / lfs_file(name)
        if original.exists() and not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.stat().st_dev == copy.parent.stat().st_dev:
                copy.hardlink_to(original)
            else:
                Path(shutil.copy(original, copy.with_suffix(".draft"))).rename(copy)


@frozen
class PrivateRepository:
    #: Git, in the user's repository.
    _git: Git
    folder: Path

    @property
    def _record(self) -> Path:
        return self.folder / "borrowed.json"

    @property
    def _users(self) -> Path:
        return common_dir(self._git.cwd)

    @property
    def inside(self) -> Git:
        shallow = str(self._users / "shallow")
        return self._git.at(self.folder).with_variables(GIT_DIR=str(self.folder), GIT_SHALLOW_FILE=shallow)

    def lent_to(self, git: Git) -> Git:
        """Git in one of the user's checkouts, able to read the objects here, and writing new ones here."""
        return git.with_settings({"lfs.storage": str(self.folder / "lfs")}).with_variables(
            GIT_OBJECT_DIRECTORY=str(self.folder / "objects"),
            # Git LFS looks beside this folder for the files that it lacks.
            GIT_ALTERNATE_OBJECT_DIRECTORIES=os.fsdecode(quoted(str(self._users / "objects"))),
        )

    def exists(self) -> bool:
        """Refuses a repository of a newer format."""
        return self._record.exists() and bool(read_record(self._record, _Borrowed, _FORMAT))

    async def create(self, floor: str) -> None:
        def write() -> None:
            for folder in reversed(self.folder.parents[:2]):  # Not the home, which may have been deleted.
                folder.mkdir(0o700, exist_ok=True)
            for name in ("objects/info", "copied/pack", "refs"):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            hash = "sha256" if len(floor) == 64 else "sha1"
            (self.folder / "config").write_text(_CONFIG.format(hash))
            (self.folder / "HEAD").write_text("ref: refs/heads/none\n")
            alternates = b"../copied\n%s\n" % quoted(str(self._users / "objects"))
            (self.folder / "objects/info/alternates").write_bytes(alternates)

        with on_disk(f"{self.folder} could not be made"):
            await trio.to_thread.run_sync(write)
        await write_record(self._record, _Borrowed(floor), _FORMAT)

    def draft_ref(self, name: str, commit: str) -> dict[str, str]:
        """Write a ref apart. Return the rename that puts it in place, which takes no lock and no space."""
        final, draft = self.folder / "refs" / name, self.folder / f"draft-{name.partition('/')[0]}"
        with on_disk("A checkpoint could not be named"):
            final.parent.mkdir(exist_ok=True)
            draft.write_text(f"{commit}\n")
        return {str(draft): str(final)}

    def set_ref(self, name: str, commit: str) -> None:
        with on_disk("A checkpoint could not be named"):
            os.replace(*self.draft_ref(name, commit).popitem())

    async def snapshots(self, *prefixes: str) -> dict[str, Snapshot]:
        """By the name of its ref. With no prefix, all of them."""
        patterns = (f"refs/{prefix}" for prefix in prefixes)
        listing = await self.inside.text("for-each-ref", f"--format={Snapshot.ROW}", *patterns)
        return {ref.removeprefix("refs/"): one for ref, one in Snapshot.from_rows(listing).items()}

    async def keep(self, *snapshots: Snapshot) -> None:
        """Copy here all that the snapshots need above the floor. The last is of the worktree as it is."""
        before = borrowed = read_record(self._record, _Borrowed, _FORMAT)
        if (anchor := snapshots[-1].tip or snapshots[-1].head) and anchor not in (before.floor, before.head):
            floor = await self.inside.answer("merge-base", before.floor, anchor) or anchor
            borrowed = _Borrowed(floor, anchor)
        # If the branch has left the floor behind, the earlier snapshots need the commits in between.
        wanted = [before.floor, *(name for one in snapshots for name in (one.commit, *one.tracked_objects))]
        safe = [borrowed.floor, *([before.head] if before.head and borrowed.floor == before.floor else [])]
        listed = await self._objects(wanted, safe)
        loose = self.folder / "objects"
        if elsewhere := [name for name in listed if not os.path.exists(f"{loose}/{name[:2]}/{name[2:]}")]:
            missing = await self._missing(elsewhere, self.folder / "copied")
            await self._copy_lfs_files(missing, to_user=False)
            await self._copy(missing, self.folder / "copied")
        if borrowed != before:
            await write_record(self._record, borrowed, _FORMAT)

    async def give_back(self, *objects: str) -> None:
        """Copy to the user's repository whatever it lacks of these objects and their history."""
        listed = await self._objects(objects, [read_record(self._record, _Borrowed, _FORMAT).floor])
        await self._copy_lfs_files(listed, to_user=True)
        await self._copy(await self._missing(listed, self._users / "objects"), self._users / "objects")

    async def _objects(self, wanted: Iterable[str], safe: Iterable[str]) -> list[str]:
        # A partial clone lacks objects that it can fetch again.
        options = ("--objects", "--no-object-names", "--missing=allow-any", "--ignore-missing", "--stdin")
        revisions = lines([*wanted, *(f"^{commit}" for commit in safe)])
        return (await self.inside.text("rev-list", *options, stdin=revisions)).split()

    async def _missing(self, objects: Collection[str], store: Path) -> list[str]:
        there = self.inside.with_variables(GIT_OBJECT_DIRECTORY=str(store))
        return [row[0] for row in await there.describe(objects) if row[1] == "missing"]

    async def _copy(self, objects: Collection[str], store: Path) -> None:
        if objects:
            source = os.fsdecode(quoted(str(self.folder / "objects")))
            git = self.inside.with_variables(GIT_OBJECT_DIRECTORY=str(store))
            git = git.with_variables(GIT_ALTERNATE_OBJECT_DIRECTORIES=source)
            options = ("--quiet", "--window=0")
            await git.output("pack-objects", *options, f"{store}/pack/pack", stdin=lines(objects))

    async def _copy_lfs_files(self, objects: Collection[str], *, to_user: bool) -> None:
        """Copy the content that any of the objects points to."""
        if not objects:
            return
        stores = self._users / (await self._git.answer("config", "lfs.storage") or "lfs"), self.folder / "lfs"
        source, destination = reversed(stores) if to_user else stores
        if source.exists():
            sizes = await self.inside.blob_sizes(objects)
            small = lines(name for name, size in sizes.items() if size <= _LFS_POINTER_BYTES)
            contents = await self.inside.output("cat-file", "--batch", "--buffer", stdin=small)
            names = map(bytes.decode, _LFS_POINTER.findall(contents))
            with on_disk("A file of Git LFS could not be copied"):
                await trio.to_thread.run_sync(_link_lfs_files, names, source, destination)
