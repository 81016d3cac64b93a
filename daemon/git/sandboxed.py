"""Keeps the daemon's git from running anything that a sandboxed agent wrote, or following its links.

Such an agent cannot write the repository's config or hooks. But its `.gitattributes` can choose a filter,
which may run a file of the tree, and it can make a nested repository with any config at all. And it can swap
a folder for a link just after git has looked, so git reads its files only where no other files exist.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from attrs import frozen

from ...protocol.errors import StartFailed
from ...providers.confinement import Mount
from ...providers.interface import Command
from ...providers.sandbox import bubblewrap
from ...providers.sandbox.mounts import Mounts, system
from ...providers.sandbox.places import within
from ..system.sandboxed_trees import tree_around

if TYPE_CHECKING:
    from .command import Git

#: For `git config --get-regexp`: the settings that say how git treats a checkout's files.
SETTINGS = r"^(core|diff|feature|filter|index|lfs|merge|user)\."
#: Those of them that name a program, which an attribute can choose.
_DRIVER = re.compile(
    r"filter\..+\.(clean|smudge|process|required)|merge\..+\.driver|diff\..+\.(textconv|command)"
)
_HARMLESS = {"required": "false", "driver": "false", "textconv": "cat", "command": "false"}
#: Git LFS's own filter, which runs nothing of the tree's.
_LFS = re.compile(r"git[- ]lfs (clean|smudge|filter-process)( --skip)?( --)?( %f)?")
#: An agent's `.lfsconfig` could name any server, so a file that the user has not fetched stays a pointer.
_LFS_OFFLINE = {
    "lfs.url": "file:///dev/null",
    "lfs.skipDownloadErrors": "true",
    "lfs.transfer.maxRetries": "1",
}
#: The settings that name a file.
_FILES = ("core.excludesfile", "core.attributesfile", "diff.orderfile")

#: These commands open none of a checkout's files, and run no driver. Every other one is confined.
WITHOUT_FILES = re.compile(
    "branch|cat-file|check-ref-format|commit-tree|config|fast-import|for-each-ref|init|ls-tree|merge-base"
    "|rev-list|rev-parse|show-ref|symbolic-ref|unpack-objects|update-ref|version|write-tree"
)
_UNLISTED = "/unlisted"

# Git starts `git` from its exec path to look into a nested repository, and only then is GIT_DIR `.git`.
_STAND_IN = """#!/bin/sh
[ "$GIT_DIR" = .git ] && exit 0
exec "$TURNKEEPER_GIT" "$@"
"""


class SessionSandbox(Protocol):
    """`sandbox.box.Box`, which imports this package."""

    @property
    def plain_directory(self) -> str | None: ...
    def for_scratch_tree(self) -> "SessionSandbox": ...
    async def confine(self, git: "Git", command: Command, read: Sequence[str] = ()) -> Command: ...
    async def synchronise(self, git: "Git") -> None: ...
    async def bundle_of_the_rest(self, git: "Git", base: str) -> bytes: ...


@contextmanager
def failing_closed() -> Iterator[None]:
    try:
        yield
    except bubblewrap.Unavailable as exc:
        raise StartFailed(str(exc)) from None
    except OSError as exc:
        raise StartFailed(f"The sandbox could not be made: {exc}.") from exc


def has_plain_lfs(settings: Mapping[str, str]) -> bool:
    """Whether Git LFS is set up as `git lfs install` leaves it."""
    commands = [settings.get(f"filter.lfs.{name}") for name in ("clean", "smudge", "process")]
    unusual = any(name.startswith(("lfs.extension.", "lfs.storage")) for name in settings)
    return any(commands) and all(map(_LFS.fullmatch, filter(None, commands))) and not unusual


def without_drivers(settings: Mapping[str, str]) -> dict[str, str]:
    """The settings that turn the user's drivers off, but for Git LFS."""
    off = {name: _HARMLESS.get(name.rpartition(".")[2], "") for name in settings if _DRIVER.fullmatch(name)}
    if not has_plain_lfs(settings):
        return off
    return {name: value for name, value in off.items() if not name.startswith("filter.lfs.")} | _LFS_OFFLINE


def variables(env: Mapping[str, str], git: str, folder: Path) -> dict[str, str]:
    """With these, git enters no nested repository, and finds no program or library in the tree."""
    stand_in = folder / "git"
    if not stand_in.exists():
        folder.mkdir(0o700, parents=True, exist_ok=True)
        (draft := folder / "draft").write_text(_STAND_IN)
        draft.chmod(0o700)
        draft.replace(stand_in)
    kept = {name: value for name, value in env.items() if not name.startswith("LD_")}
    return kept | {"PATH": safe_path(env), "GIT_EXEC_PATH": str(folder), "TURNKEEPER_GIT": git}


def safe_path(env: Mapping[str, str]) -> str:
    folders = env.get("PATH", os.defpath).split(":")
    return ":".join(one for one in folders if os.path.isabs(one) and not tree_around(one)) or os.defpath


def object_folders(objects: Path) -> list[Path]:
    """The folder, and those that it borrows from in turn."""
    found = [objects]
    for folder in found:
        with suppress(FileNotFoundError):
            lines = os.fsdecode((folder / "info/alternates").read_bytes()).splitlines()
            more = ((folder / line).resolve() for line in lines if line and line[0] != "#")
            found += (one for one in more if one not in found and one.is_dir())
    return found


@frozen
class Cell:
    """What one run of git sees: its own program, the tree, and objects and an index that are the session's.

    It needs the repository's git folder too, which has the user's config and other sessions' repositories.
    That is at a random path in a folder that cannot be listed, so no link can name it.
    """

    tree: str
    #: The worktree's own git folder, and the one that all worktrees share.
    own: Path
    common: Path
    #: The user's `SETTINGS`, since their files are not there.
    settings: Mapping[str, str]

    def confine(self, command: Command) -> Command:
        """`command` must have the `variables` above."""
        secret, env = Path(_UNLISTED, secrets.token_hex(16)), dict(command.env)
        env["GIT_DIR"], env["GIT_WORK_TREE"] = str(secret / self.own.relative_to(self.common)), self.tree
        env.setdefault("GIT_OBJECT_DIRECTORY", str(self.common / "objects"))
        env["GIT_CONFIG_COUNT"] = str(len(self.settings))
        for number, (name, value) in enumerate(self.settings.items()):
            env[f"GIT_CONFIG_KEY_{number}"], env[f"GIT_CONFIG_VALUE_{number}"] = name, value
        mounts = self._mounts(env, command.argv)
        mounts.put(Mount("write", str(secret), str(self.common)))
        for name in ("info", "info/exclude", "info/attributes"):  # These may be links to the user's dotfiles.
            if (link := self.common / name).is_symlink() and link.exists():
                place = os.path.normpath((secret / name).parent / link.readlink())
                if not within(place, str(secret)):
                    mounts.put(Mount("read", place, str(link.resolve())))
        line = bubblewrap.files_only(bubblewrap.find(), mounts.finish(), _UNLISTED)
        return Command((*line, env["TURNKEEPER_GIT"], *command.argv[1:]), env)

    def _mounts(self, env: Mapping[str, str], arguments: Sequence[str]) -> Mounts:
        git, home = env["TURNKEEPER_GIT"], env.get("HOME") or os.path.expanduser("~")
        mounts = Mounts([self.tree], [os.path.realpath(home)], lambda _: False)
        config = env.get("XDG_CONFIG_HOME") or f"{home}/.config"
        usual = f"{config}/git/ignore", f"{config}/git/attributes"
        named = (re.sub("^~", lambda _: home, self.settings.get(name, "")) for name in _FILES)
        objects = Path(env["GIT_OBJECT_DIRECTORY"])
        borrowed = map(str, (*object_folders(objects), *object_folders(self.common / "objects")))
        for path in (*system().lean, env["GIT_EXEC_PATH"], *usual, *named, *borrowed):
            mounts.read(path, chosen=True)
        mounts.toolchain(os.path.dirname(git))
        mounts.program(git)
        # There is no /proc, but a program that is installed anywhere finds its libraries by this link.
        mounts.put(Mount("link", "/proc/self/exe", os.path.realpath(git)))
        outputs = [word.removeprefix("--prefix=") for word in arguments if word.startswith("--prefix=/")]
        if has_plain_lfs(self.settings):
            mounts.program(shutil.which("git-lfs", path=env["PATH"]) or "")
            mounts.read(str(self.common / "lfs/objects"))
            outputs += (word.partition("=")[2] for word in arguments if word.startswith("lfs.storage=/"))
        for folder in (str(objects), os.path.dirname(env.get("GIT_INDEX_FILE", "")), *outputs):
            if folder and not within(folder, self.tree):
                os.makedirs(folder, exist_ok=True)
                mounts.write(os.path.normpath(folder))
        mounts.put(Mount("write", self.tree, self.tree))
        return mounts
