"""Looks through work that is about to land for what should never land."""

import hashlib
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

import trio

from ...providers.sandbox.files import open_plain
from ...providers.sandbox.places import within
from ..git.checkout_files import existing_files, lineage
from ..git.command import ABSENT, EXECUTABLE, LINK, SUBMODULE, Changes, Git, is_checkout, read_differences
from ..git.status import read_status
from ..system.sandboxed_trees import beneath, tree_around
from .check_files import is_expected_output
from .dependencies import written_at
from .ignored_files import worth_keeping
from .python_layer import Parent
from .workspace import Work, Workspace

_MARKER = "^(<{7}|>{7}) "


async def conflict_markers(git: Git, old: str, new: str) -> list[str]:
    """The files that have more conflict markers in the tree `new` than they had in `old`."""

    async def count(object: str) -> int:
        content = await git.output("cat-file", "blob", object) if object.strip("0") else b""
        return len(re.findall(_MARKER.encode(), content, re.MULTILINE))

    # Lock files are often marked as binary, and often conflict.
    options = ("-r", "-z", "--raw", "--text", "--find-renames", "--diff-filter=d", f"-G{_MARKER}")
    found, fields = [], iter(await git.fields("diff-tree", *options, old, new))
    for line in fields:
        _, _, before, after, letters = line.split()
        *_, path = (next(fields) for _ in range(2 if letters[0] == "R" else 1))
        if await count(after) > await count(before):
            found.append(path)
    return found


async def submodules_moved_back(git: Git, changes: Changes, began: str, onto: str, tree: str) -> list[str]:
    """Git's merge does not move a submodule's checkout, which then looks like work that moves it back.

    `git` is in the user's checkout. The worktree `began` at that commit, and `tree` would land on `onto`.
    """
    if not (moved := [path for path, one in changes.items() if one.old.mode == one.new.mode == SUBMODULE]):
        return []
    moved_here = await git.differences(began, tree)

    async def is_behind(path: str) -> bool:
        if path not in moved_here:
            return await git.is_ancestor(began, onto)  # Otherwise it has moved on the way to `began`.
        (old, new), copy = changes[path], f"{git.cwd}/{path}"
        return is_checkout(copy) and await git.at(copy).is_ancestor(new.object, old.object)

    return [path for path in moved if await is_behind(path)]


def _twins(root: str, ignored: Iterable[str], sizes: Mapping[str, int]) -> dict[str, str]:
    """By object: an ignored file that has its bytes. `sizes` has the objects to look for."""
    found, wanted = {}, set(sizes.values()) - {0}
    for path in worth_keeping(root, ignored):
        # The user's `.env` may be a link to where the secret is kept. A sandboxed agent's links lead nowhere.
        full = os.path.join(root, path) if tree_around(root) else os.path.realpath(os.path.join(root, path))
        with suppress(OSError), beneath(full) as safe:
            if (size := os.lstat(safe).st_size) in wanted:
                hash = hashlib.new("sha256" if len(next(iter(sizes))) == 64 else "sha1", b"blob %d\0" % size)
                with open_plain(safe) as file:
                    if (object := hashlib.file_digest(file, lambda: hash).hexdigest()) in sizes:  # noqa: B023
                        found[object] = path
    return found


def _among(root: str, ignored: Iterable[str], paths: Iterable[str]) -> set[str]:
    """Those of the paths at which there is an ignored file."""
    listed = {path.rstrip("/") for path in ignored}
    return set(existing_files(root, (path for path in paths if not listed.isdisjoint(lineage(path)))))


async def ignored_copies(
    workspace: Workspace, work: Work, tip: str, landing: Changes, commits: list[str]
) -> dict[str, str]:
    """Each file that has become an ignored file of the worktree or the user's checkout, with that one's path.

    `landing` has the changes to `tip`, and `commits` selects the commits that would land. What one of those
    adds counts, even if a later one deletes it.
    """
    git, root, origin = workspace.repository, workspace.worktree.path, workspace.worktree.origin
    changes = list(landing.items())
    if commits:
        log = await git.log(commits, "--raw", "--no-abbrev", "--diff-merges=first-parent")
        changes[:0] = read_differences(log)
    new = {one.new.object: path for path, one in changes if one.new.mode != ABSENT}
    added = {one.new.object for _, one in changes if one.old.mode == ABSENT}
    if not new:
        return {}
    sizes = await git.blob_sizes(new)
    # In the worktree only new files count: the agent may have changed a template, and made `.env` from that.
    twins = await trio.to_thread.run_sync(_twins, root, work.ignored, sizes)

    def may_be_secret(path: str) -> bool:
        is_from_set_up = written_at(f"{root}/{path}") <= workspace.by_products.set_up_at
        return is_from_set_up or os.path.basename(path).startswith(".") or os.path.lexists(f"{origin}/{path}")

    # What a test expects has the bytes of its output.
    unexplained = {one.new.object for path, one in changes if not is_expected_output(path)}
    unexplained |= {one for one, path in twins.items() if may_be_secret(path)}
    found = {object: path for object, path in twins.items() if object in added and object in unexplained}
    if is_checkout(origin):
        ignored = (await read_status(git.at(origin), ignored=True)).ignored
        found |= await trio.to_thread.run_sync(_twins, origin, ignored, sizes)
        # The agent's `.env` may have been edited since it was copied, so an ignored file's path counts too.
        paths = _among(origin, ignored, (new[object] for object in added))
        found |= {object: path for object, path in new.items() if path in paths}
    if found:  # What the branch has already, such as a template that was moved, is no secret.
        for object in (await git.text("ls-tree", "-r", "--object-only", tip)).split():
            found.pop(object, None)
    return {new[object]: path for object, path in found.items()}


def run_outside(changes: Changes, checkout: str, path_variable: str) -> list[str]:
    """The changed files that would run unasked in the checkout, as when the daemon next looks for `git`.

    Those are the programs and links on the PATH or on the way to it, all files of a Python environment, and
    the modules that the next holder would import from `PYTHONPATH` in place of its own.
    """
    root = os.path.realpath(checkout)
    folders = (os.path.join(root, entry) for entry in path_variable.split(":"))
    searched = {
        os.path.relpath(form(one), root) for one in folders for form in (os.path.normpath, os.path.realpath)
    }
    on_the_way = {above for folder in searched for above in lineage(folder)}

    names = {*sys.stdlib_module_names, *sys.modules, "sitecustomize", "usercustomize"}
    libraries = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    modules = {
        os.path.relpath(os.path.join(library, name), root)
        for library in map(os.path.realpath, libraries)
        if within(library, root)
        for name in names
    }

    @cache
    def is_environment(folder: str) -> bool:
        return bool(Parent.at(os.path.join(root, folder)))

    def runs(path: str, mode: str) -> bool:
        is_found = path in on_the_way or (os.path.dirname(path) or ".") in searched
        is_module = any(re.sub(r"\.[^/]*$", "", one) in modules for one in lineage(path))
        in_environment = any(map(is_environment, lineage(path)[1:]))
        return (is_found and mode in (EXECUTABLE, LINK)) or is_module or in_environment

    return sorted(path for path, (_, new) in changes.items() if new.mode != ABSENT and runs(path, new.mode))
