"""The two views of a sandboxed worktree's git.

Outside, the folder is a linked worktree. Inside, its `.git` names a private repository, which borrows the
user's objects. The agent can write that repository's config, so git reads it only from inside the sandbox.

Commits and the index travel out, as a pack in which the index is a tree, so that git checks both alike.
The branch, the index and an unfinished merge travel in, when something outside has changed them, such as
an undo.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import trio
from attrs import evolve, frozen

from ...protocol.errors import Invalid
from ...protocol.text import clip
from ...providers.confinement import Mount
from ...providers.sandbox import places
from ...providers.sandbox.files import open_plain, pinned
from ..git.checkout_files import remove_tree
from ..git.command import Git, common_dir, git_dir, on_disk, short_name
from ..git.private_repository import lfs_file
from ..git.sandboxed import object_folders
from ..system.records import read_record, write_record
from ..system.run_program import Outcome
from ..system.sandboxed_trees import stamp_of
from . import submodules

#: Runs a shell script inside the sandbox, with these arguments and this input.
Inside: TypeAlias = Callable[[str, Sequence[str], bytes], Awaitable[Outcome]]

_FORMAT = 1
_REF_ROW = "--format=%(objectname) %(refname)"
#: The user's settings that hold inside. The others may have a token, or name a program that is not there.
_SETTINGS = (
    r"^((user|author|committer)\.(name|email)|hook\..*|index\.sparse|merge\.conflictstyle"
    r"|filter\.lfs\..*|core\.(autocrlf|eol|filemode|ignorecase|symlinks|quotepath|sparsecheckout(cone)?))$"
)
_FIXED = {"core.bare": "false", "core.logAllRefUpdates": "true", "gc.auto": "0", "maintenance.auto": "false"}
#: What git keeps in its folder during a rebase, `am`, merge, cherry-pick or revert.
_UNFINISHED = ("rebase-merge", "rebase-apply", "sequencer", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")

# This works on a copy, so as not to take the index's lock from the agent's own git.
_INDEX_TREE = f"""index_tree() (
    export GIT_INDEX_FILE={places.GIT}/index.out
    rm -f "$GIT_INDEX_FILE" "$GIT_INDEX_FILE.lock"
    cp {places.GIT}/index "$GIT_INDEX_FILE" || exit 0
    git -c core.hooksPath=/dev/null write-tree --missing-ok ||
        git ls-files --unmerged | sed 's/.*/conflicts/;q'
)"""
# If the branch has commits that neither the outside nor the files have, another branch keeps them.
# The branch gets a file even if `packed-refs` has its commit already, for `_is_still_at` to read.
_PUT_IN = f"""set -e
{_INDEX_TREE}
cd {places.GIT}
rm -rf ./*.lock MERGE_* {" ".join(_UNFINISHED)}
if [ -n "$4" ] && lost=$(git rev-list -1 "$2" --not "$1" "$4" HEAD --) && [ -n "$lost" ]; then
    git -c core.hooksPath=/dev/null branch "kept-$lost" "$lost" || true
fi
cat > index.new && mv index.new index
if [ -n "$2" ]; then echo "ref: $2"; else echo "$1"; fi > HEAD
git -c core.hooksPath=/dev/null update-ref -m Turnkeeper HEAD "$1"
if [ -n "$2" ]; then mkdir -p "${{2%/*}}"; echo "$1" > "$2"; fi
if [ -n "$3" ]; then echo "$3" > MERGE_HEAD; echo "Merge $3" > MERGE_MSG; fi
index_tree
"""
# A branch that only mirrors the user's has no message in its log. The others are the agent's, and stay.
# If a name is in the way, as `fix` is of `fix/a`, the mirrors are made afresh, and at worst one at a time.
_UPDATE_BRANCHES = f"""cd {places.GIT}
update() {{ git -c core.hooksPath=/dev/null update-ref --stdin; }}
own=$({{ echo "$(git symbolic-ref -q HEAD)"; cd logs && grep -rl '\t.' refs/heads; }} | sed 's/.*/ & /')
wanted=$(grep -vF "$own") || exit 0
echo "$wanted" | update && exit
git for-each-ref --format='delete %(refname) %(objectname)' refs/heads | grep -vF "$own" | update
echo "$wanted" | update || echo "$wanted" | while read -r line; do echo "$line" | update; done
"""
# The worktree's branch follows one branch inside. Another takes that over only if it has all of its work.
_TAKE_OUT = f"""set -e
{_INDEX_TREE}
head=$(git rev-parse -q --verify "$2^{{commit}}" || git rev-parse --verify "$1^{{commit}}")
if lacks=$(git rev-list -1 --cherry-pick --right-only "HEAD...$head" --) && [ -z "$lacks" ]; then
    head=$(git rev-parse 'HEAD^{{commit}}') followed=$(git symbolic-ref -q HEAD || true)
else astray=1; fi
tree=$(index_tree)
echo "$head,$tree,$astray,$followed"
[ "$head,$tree" != "$1,$3" ] || exit 0
printf '%s\\n' "$head" ${{tree#conflicts}} "^$1" "^$1^{{tree}}" |
    git pack-objects --quiet --revs --local --stdout
"""
_OBJECT = "[0-9a-f]{40}|[0-9a-f]{64}"
_TREE = f"{_OBJECT}|conflicts|"
_TAKEN_OUT = re.compile(f"({_OBJECT}),({_TREE}),(1?),(refs/[^\0]{{,1000}}|)")
# A broken repository has nothing to give.
_BUNDLE = """exec 3>&1 >&2; own=
git() { command git -c core.hooksPath=/dev/null "$@"; }
for ref in $(git for-each-ref --format='%(refname)' refs/heads); do
    case $(git log --walk-reflogs -1 --format=%gs "$ref" --) in ""|Turnkeeper) ;; *) own="$own $ref";; esac
done
for stash in $(git stash list --format=%H); do
    git update-ref "refs/heads/stash-$stash" "$stash" && own="$own refs/heads/stash-$stash"
done
if ! git symbolic-ref -q HEAD && head=$(git rev-parse --verify HEAD); then
    git update-ref "refs/heads/detached-$head" "$head" && own="$own refs/heads/detached-$head"
fi
lost=
for ref in $own; do git merge-base --is-ancestor "$ref" "$2" || lost="$lost $ref"; done
[ -z "$lost" ] || [ -z "$(git rev-list -1 $lost "^$1")" ] || git bundle create --quiet - $lost "^$1" >&3
"""


@frozen
class _Seen:
    """What the inside had, besides its commit, when git there was last asked."""

    #: From `_index_stamp`.
    stamp: str = ""
    #: The index as a tree, or "conflicts", or nothing if the index is broken.
    tree: str = ""
    #: Whether HEAD lacked commits of the worktree's branch.
    astray: bool = False
    #: The branch inside that the worktree's follows, once one has been checked out.
    followed: str = ""


@frozen
class _Agreed:
    """What both views had when they were last brought in step."""

    head: str = ""
    branch: str = ""
    merge_head: str = ""
    seen: _Seen = _Seen()


def _folder(tree: str) -> Path:
    """It is in the worktree's own git folder, so it goes when the worktree does."""
    return git_dir(tree).resolve() / "sandbox"


def mounts(tree: str) -> list[Mount]:
    # Git LFS looks beside each borrowed folder for the files that it lacks.
    folders = object_folders(common_dir(tree) / "objects")
    stores = (one for objects in folders for one in (objects, objects.parent / "lfs/objects"))
    borrowed = (Mount("read", str(one), str(one)) for one in stores if one.is_dir())
    folder = _folder(tree)
    link = Mount("read", f"{tree}/.git", str(folder / "link"))
    return [*borrowed, Mount("write", places.GIT, str(folder / "git")), link]


def is_made(tree: str) -> bool:
    return (_folder(tree) / "link").exists()


def is_in_step(tree: str) -> bool:
    """Whether the two views have agreed, and the daemon has not changed the outer one since."""
    return (_folder(tree) / "agreed.json").exists()


def _agreed(tree: str) -> _Agreed:
    return read_record(_folder(tree) / "agreed.json", _Agreed, _FORMAT) if is_in_step(tree) else _Agreed()


def is_unfinished(tree: str) -> bool:
    """Whether git has stopped half-way inside, as in a rebase, or has left conflicts in the index there."""
    has_stopped = any(os.path.lexists(_folder(tree) / "git" / name) for name in _UNFINISHED)
    return has_stopped or _agreed(tree).seen.tree == "conflicts"


def branch_left(tree: str) -> str | None:
    """The branch inside that has the session's commits, if what is checked out there lacks some of them."""
    agreed = _agreed(tree)
    return clip(short_name(agreed.seen.followed or agreed.branch or "HEAD")) if agreed.seen.astray else None


def forget(tree: str) -> None:
    """Something outside is about to change the worktree. `synchronise` then gives the inside all of it."""
    with on_disk("The sandbox's repository could not be updated"):
        (_folder(tree) / "agreed.json").unlink(missing_ok=True)


async def make(git: Git, checkout: str) -> None:
    """Make the private repository. Nothing can run inside until `link` exists, so writing here is safe."""
    folder, common = _folder(git.cwd), common_dir(git.cwd)
    own = folder / "git"
    with on_disk("The sandbox's repository could not be made"):
        remove_tree(folder)
        object_format = await git.text("rev-parse", "--show-object-format")
        options = "--quiet", "--bare", "--template=", f"--object-format={object_format}"
        await git.with_variables(GIT_DEFAULT_REF_FORMAT="files").output("init", *options, str(own))
        users = git.with_hooks(None)  # Otherwise our own settings, which turn hooks off, would be listed too.
        settings = [*await users.config(_SETTINGS), *_FIXED.items()]
        with (own / "config").open("ab") as config:
            config.writelines(_config_entry(key, value) for key, value in settings)
        (own / "objects/info/alternates").write_bytes(bytes(common / "objects") + b"\n")
        refs = await git.output("for-each-ref", _REF_ROW, "refs/heads", "refs/tags", "refs/remotes")
        for file in (own / "packed-refs", folder / "given-refs"):
            file.write_bytes(refs)
        (own / "info").mkdir()
        home = Path(git.env.get("XDG_CONFIG_HOME") or Path(git.env.get("HOME", "/"), ".config"))
        named = await git.answer("config", "--type=path", "core.excludesFile")
        excluded = Path(named) if named and os.path.isabs(named) else home / "git/ignore"
        rules = (file.read_bytes() for file in (excluded, common / "info/exclude") if file.is_file())
        (own / "info/exclude").write_bytes(b"\n".join(rules))
        copied = {"shallow": common, "info/attributes": common, "info/sparse-checkout": folder.parent}
        for name, source in copied.items():
            with suppress(FileNotFoundError):
                shutil.copyfile(source / name, own / name)
        await submodules.choose(git, checkout)
        (folder / "link").write_text(f"gitdir: {places.GIT}\n")


def _config_entry(key: str, value: str) -> bytes:
    section, _, rest = key.partition(".")
    subsection, _, name = rest.rpartition(".")

    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

    head = f"[{section} {quoted(subsection)}]" if subsection else f"[{section}]"
    return os.fsencode(f"{head}\n\t{name} = {quoted(value)}\n")


async def _outside(git: Git, seen: _Seen) -> _Agreed:
    head, branch = (await git.text("rev-parse", "HEAD", "--symbolic-full-name", "HEAD")).split("\n")
    merging = git_dir(git.cwd) / "MERGE_HEAD"
    merge_head = merging.read_text().strip() if merging.exists() else ""
    return _Agreed(head, "" if branch == "HEAD" else branch, merge_head, seen)


async def synchronise(git: Git, inside: Inside, *, outwards: bool) -> None:
    """Bring the views in step. If both have moved, the inside's new commits become uncommitted changes."""
    agreed = _agreed(git.cwd)
    now = await _outside(git, agreed.seen)
    if now != agreed:
        now = await _put_in(git, inside, now, agreed.head)
    elif outwards and not _is_still_at(git.cwd, now):
        now = await _take_out(git, inside, now, now.seen.followed or now.branch or "HEAD")
    # If this were not recorded, the next call would take the branch's move for one that was made outside.
    if now != agreed:
        with trio.CancelScope(shield=True):
            await write_record(_folder(git.cwd) / "agreed.json", now, _FORMAT)
    await _update_branches(git, inside, os.fsencode(now.branch))


async def _update_branches(git: Git, inside: Inside, own: bytes) -> None:
    """Give the inside the user's other branches, if they have changed. The session can go on without them."""

    def updates(listing: bytes) -> bytes:
        rows = re.findall(rb"^(\w+) (refs/heads/.+)$", listing, re.MULTILINE)
        return b"".join(b"update %s %s\n" % (ref, tip) for tip, ref in rows if ref != own)

    given, listed = _folder(git.cwd) / "given-refs", await git.output("for-each-ref", _REF_ROW, "refs/heads")
    with on_disk("The sandbox's repository could not be updated"):
        if not given.exists() or updates(listed) != updates(given.read_bytes()):
            await inside(_UPDATE_BRANCHES, (), updates(listed))
            given.write_bytes(listed)


def _index_stamp(tree: str) -> str:
    return stamp_of(str(_folder(tree) / "git/index"))


def _is_still_at(tree: str, state: _Agreed) -> bool:
    """Whether the inside plainly has the same commit and index. Asking git there takes a new sandbox."""
    if state.seen.astray or state.seen.stamp != _index_stamp(tree):
        return False
    own = _folder(tree) / "git"

    def has(name: Path, line: str) -> bool:
        expected = os.fsencode(f"{line}\n")
        with suppress(OSError), pinned(own, name.parent) as folder, open_plain(name.name, folder) as file:
            return file.read(len(expected) + 1) == expected
        return False

    return has(Path("HEAD"), f"ref: {state.branch}") and has(Path(state.branch), state.head)


def _require(outcome: Outcome, doing: str) -> bytes:
    if outcome.status != 0 or outcome.truncated:
        raise Invalid(f"{doing} failed. ({clip(outcome.output_tail, 500) or 'They are too large.'})")
    return outcome.stdout


async def _put_in(git: Git, inside: Inside, state: _Agreed, known: str) -> _Agreed:
    """`known` is the last commit on which the views agreed, if there is one."""
    own = git_dir(git.cwd)
    if any(own.glob("sharedindex.*")):
        await git.output("update-index", "--no-split-index")
    with on_disk("The worktree's index could not be read"):
        index = (own / "index").read_bytes()
    outcome = await inside(_PUT_IN, (state.head, state.branch, state.merge_head, known), index)
    tree = _require(outcome, "Updating the sandbox's repository").decode(errors="replace").strip()
    return evolve(state, seen=_Seen(_index_stamp(git.cwd), tree if re.fullmatch(_TREE, tree) else ""))


async def bundle_of_the_rest(git: Git, inside: Inside, base: str) -> bytes:
    """A git bundle of the stashes and commits that have not travelled out. Empty if there are none."""
    outcome = await inside(_BUNDLE, (base, await git.find_commit("HEAD") or base), b"")
    return _require(outcome, "Saving the stashes and branches of the sandbox")


def _take_lfs_files(own: Path, store: Path) -> None:
    """Commits have only pointers. Copy each file that the user's store lacks, if it has its hash."""
    listed = set[str]()
    with suppress(FileNotFoundError, NotADirectoryError), pinned(own, Path("lfs/objects")) as objects:
        listed = {name for _, _, names, _ in os.fwalk(dir_fd=objects) for name in names}
    for name in listed:
        below = lfs_file(name)
        if not re.fullmatch("[0-9a-f]{64}", name) or (store / below).exists():
            continue
        (store / "tmp").mkdir(parents=True, exist_ok=True)
        with (
            pinned(own, "lfs" / below.parent) as folder,
            open_plain(name, folder) as source,
            tempfile.NamedTemporaryFile(dir=store / "tmp") as copy,
        ):
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            if hashlib.file_digest(copy, "sha256").hexdigest() == name:
                (store / below).parent.mkdir(parents=True, exist_ok=True)
                os.chmod(copy.name, 0o644)
                with suppress(FileExistsError):
                    os.link(copy.name, store / below)


async def _take_out(git: Git, inside: Inside, old: _Agreed, followed: str) -> _Agreed:
    """Give the worktree's branch and index what the inside has."""
    doing, stamp = "Fetching the commits made in the sandbox", _index_stamp(git.cwd)
    outcome = await inside(_TAKE_OUT, (old.head, followed, old.seen.tree), b"")
    line, _, pack = _require(outcome, doing).partition(b"\n")
    if not (found := _TAKEN_OUT.fullmatch(line.decode(errors="replace"))):
        raise Invalid(f"{doing} failed, as its repository is damaged.")
    head, seen = found[1], _Seen(stamp, found[2], bool(found[3]), found[4] or old.seen.followed)
    # A branch that has only the user's commits has no work to lose.
    if seen.astray and followed != "HEAD" and await git.at(common_dir(git.cwd)).is_ancestor(head, "HEAD"):
        return await _take_out(git, inside, old, "HEAD")
    commit, tree = f"{head}^{{commit}}", seen.tree.removeprefix("conflicts")
    own = _folder(git.cwd) / "git"
    has_aborted_merge = old.merge_head and not os.path.lexists(own / "MERGE_HEAD")
    moves = head != old.head or has_aborted_merge
    if moves or tree not in ("", old.seen.tree):
        index = f"{tree or head}^{{tree}}"
        if pack:
            await git.output("unpack-objects", "-q", "--strict", stdin=pack)
        known = old.head, f"{old.head}^{{tree}}"
        await git.output("rev-list", "--quiet", "--objects", commit, index, "--not", *known, "--")
        with on_disk("A file of Git LFS could not be copied out of the sandbox"):
            await trio.to_thread.run_sync(_take_lfs_files, own, common_dir(git.cwd) / "lfs")
        # Git refuses a path such as `a/.git/config` here, before the branch has moved.
        await git.output("reset", "--quiet", index, "--", ".")
    now = evolve(old, seen=seen)
    if moves:
        with trio.CancelScope(shield=True):
            if old.merge_head:
                await git.output("merge", "--quit")
            await git.output("reset", "--quiet", "--soft", commit, "--")
            now = await _outside(git, seen)
    return now
