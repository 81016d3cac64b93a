"""Runs git, and asks it the small questions that several parts of this package have."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

from attrs import evolve, field, frozen

from ...protocol.errors import GitFailed, Invalid, Refused, StorageError
from ...protocol.limits import MIB
from ...protocol.text import clip, listed
from ...providers.config.command import inherited_environment
from ...providers.interface import Command
from ...providers.process.manager import TreeManager
from ..system import run_program
from ..system.sandboxed_trees import is_shared, tree_around
from . import sandboxed

#: Modes, as git writes them.
ABSENT, FILE, EXECUTABLE, LINK, SUBMODULE = "000000", "100644", "100755", "120000", "160000"

_SECONDS = 600
_OUTPUT_BYTES = 256 * MIB
_SETTINGS = {
    "core.fsmonitor": "false",
    "core.quotePath": "false",
    "submodule.recurse": "false",
    # Maintenance in the background would be killed when its command ends.
    "maintenance.auto": "false",
}
#: Hooks can be files of the checkout, which an agent may have written. From git 2.54 the config can define
#: hooks too, and from 2.55 these settings turn off each event that our commands could raise.
_NO_HOOKS = {"core.hooksPath": "/dev/null"} | {
    f"hook.{event}.enabled": "false"
    for event in (
        "reference-transaction",
        "post-index-change",
        "post-checkout",
        "pre-merge-commit",
        "post-merge",
    )
}
#: An index of ours is one plain file, whatever the user's is.
_PLAIN_INDEX = {"core.splitIndex": "false", "core.sparseCheckout": "false", "index.sparse": "false"}
#: For the commits that only Turnkeeper reads, so that they need no identity of the user's.
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Turnkeeper"), ("EMAIL", "turnkeeper@localhost"))
}
#: By the path of a git program, and the time at which it was installed.
_versions: dict[tuple[str, int], tuple[int, ...]] = {}


@contextmanager
def on_disk(failure: str) -> Iterator[None]:
    """Turn an error of the file system into a refusal that begins with `failure`."""
    try:
        yield
    except OSError as exc:
        raise StorageError(f"{failure}: {exc}.") from exc


def named(paths: Iterable[str]) -> str:
    """The first few paths, for a message."""
    return listed(sorted(paths))


def short_name(ref: str) -> str:
    return re.sub("^refs/(heads|remotes)/", "", ref)


def nul_terminated(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def quoted(path: str) -> bytes:
    """A path as git reads it from a line of its own."""
    return b'"%s"' % re.sub(rb'["\\\x00-\x1f]', lambda match: b"\\%03o" % match[0][0], os.fsencode(path))


def split_fields(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def _read_config(output: bytes) -> list[tuple[str, str]]:
    """Read `git config -z --get-regexp`. A name that has no value is true."""
    entries = (entry.partition("\n") for entry in split_fields(output))
    return [(name, value if has_value else "true") for name, has_value, value in entries]


def is_checkout(folder: str | Path) -> bool:
    """Whether the folder is a checkout's root. A bare repository is not, nor is an empty submodule."""
    return os.path.exists(os.path.join(folder, ".git"))


def git_dir(checkout: str) -> Path:
    """The checkout's own git folder. Unlike git, this never looks in the folders above `checkout`."""
    link = Path(checkout, ".git")
    try:
        if link.is_dir():
            return link
        return Path(checkout, os.fsdecode(link.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n"))
    except OSError as exc:
        raise Invalid(f"{checkout} is no longer a git checkout ({exc.strerror}).") from None


def common_dir(folder: str) -> Path:
    """The git folder that all worktrees share, given a checkout's root or a bare repository."""
    own = git_dir(folder) if is_checkout(folder) else Path(folder)
    link = own / "commondir"
    return (own / os.fsdecode(link.read_bytes()).rstrip("\r\n") if link.exists() else own).resolve()


class Entry(NamedTuple):
    """What a tree or an index has for a path."""

    mode: str = ABSENT
    object: str = ""


class Difference(NamedTuple):
    old: Entry
    new: Entry


#: By path.
Changes: TypeAlias = dict[str, Difference]


def read_differences(fields: list[str]) -> Iterator[tuple[str, Difference]]:
    """Read git's `--raw -z --no-renames` format."""
    for line, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old, new, _ = line[1:].split()
        yield path, Difference(Entry(old_mode, old), Entry(new_mode, new))


class Merge(NamedTuple):
    tree: str
    conflicts: list[str]


@frozen
class Git:
    """Git, in one directory. A command that fails raises `Refused`, except through `run`."""

    trees: TreeManager
    #: A folder for temporary files. The daemon may outlive the `TMPDIR` that it was started with.
    temporary: Path
    cwd: str = "/"
    env: Mapping[str, str] = field(factory=inherited_environment)
    _variables: Mapping[str, str] = field(factory=dict)
    _settings: Mapping[str, str] = _SETTINGS
    _hooks: Mapping[str, str] = _NO_HOOKS
    #: The sandbox of the session that this git works for.
    sandbox: sandboxed.SessionSandbox | None = None
    #: Shared with the copies of this object: by folder, the user's `sandboxed.SETTINGS`.
    _users_settings: dict[str, Mapping[str, str]] = field(factory=dict)

    def at(self, cwd: str | Path) -> "Git":
        return evolve(self, cwd=str(cwd))

    def with_variables(self, **variables: str) -> "Git":
        return evolve(self, variables={**self._variables, **variables})

    def with_settings(self, settings: Mapping[str, str]) -> "Git":
        return evolve(self, settings={**self._settings, **settings})

    def with_index(self, index: Path) -> "Git":
        return self.with_variables(GIT_INDEX_FILE=str(index))

    def with_hooks(self, folder: str | None) -> "Git":
        """Run the hooks of git's config, and those in `folder` or else in git's own folder of hooks."""
        assert not (folder and tree_around(self.cwd)), "a sandboxed tree's hooks belong in its sandbox"
        return evolve(self, hooks={"core.hooksPath": folder} if folder else {})

    @property
    def _is_guarded(self) -> bool:
        return bool(self.sandbox or tree_around(self.cwd))

    async def _is_before_config_hooks(self) -> bool:
        path = sandboxed.safe_path(self.env) if self._is_guarded else self.env.get("PATH")
        if not (program := shutil.which("git", path=path)):
            return False
        if not _versions.get(key := (program, os.stat(program).st_ctime_ns)):
            _versions[key] = tuple(map(int, re.findall(r"\d+", await self.answer("version") or "")))
        return (2,) <= _versions[key] < (2, 54)

    async def without_hooks(self) -> "Git":
        """Git 2.54 can turn off the hooks of its config only by their names."""
        defined = [] if await self._is_before_config_hooks() else await self.config(r"^hook\..+\.event$")
        off = {f"{name.removesuffix('.event')}.enabled": "false" for name, _ in defined}
        return evolve(self, hooks=_NO_HOOKS | off)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        with on_disk("A temporary file could not be written"):
            self.temporary.mkdir(0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.temporary) as folder:
                yield Path(folder)

    @contextmanager
    def scratch_index(self) -> Iterator["Git"]:
        """Git, with an empty index in place of the checkout's."""
        with self.scratch_folder() as folder:
            yield self.with_index(folder / "index").with_settings(_PLAIN_INDEX)

    @contextmanager
    def with_empty_checkout(self) -> Iterator["Git"]:
        """Git, with this repository and index, in a temporary folder that stands in for the checkout."""
        own = git_dir(self.cwd) if is_checkout(self.cwd) else self.cwd
        with self.scratch_folder() as empty:
            yield self.at(empty).with_variables(GIT_DIR=str(own), GIT_WORK_TREE=str(empty))

    def command(self, *arguments: str) -> Command:
        env = {**self.env, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **self._variables}
        if not os.path.isdir(env.get("TMPDIR", "/")):
            del env["TMPDIR"]
        settings = {**self._settings, **self._hooks}
        words = (word for name, value in settings.items() for word in ("-c", f"{name}={value}"))
        return Command(("git", *words, *arguments), env, mark_later=self._hooks.items() >= _NO_HOOKS.items())

    async def run(
        self, *arguments: str, stdin: bytes = b"", keep: int = _OUTPUT_BYTES
    ) -> run_program.Outcome:
        plain = self.sandbox and self.sandbox.plain_directory
        if tree_around(self.cwd) not in (None, self.cwd) or (plain and Path(self.cwd).is_relative_to(plain)):
            return run_program.Outcome(
                128, output_tail="A repository there would be the sandboxed agent's own."
            )
        guarded = self._is_guarded or any(map(tree_around, (self._variables.get("GIT_DIR", ""), *arguments)))
        command = await self._guarded(arguments) if guarded else self.command(*arguments)
        if isinstance(command, run_program.Outcome):
            return command
        return await run_program.run(self.trees, command, self.cwd, _SECONDS, stdin, keep, trusted=True)

    async def _guarded(self, arguments: Sequence[str]) -> Command | run_program.Outcome:
        """A command that trusts nothing of a sandboxed agent's, or else the failure to read the config."""
        with on_disk("Git could not be made safe for a sandboxed tree"):
            program = shutil.which("git", path=sandboxed.safe_path(self.env)) or "git"
            git = evolve(self, env=sandboxed.variables(self.env, program, self.temporary / "guard"))
        if sandboxed.WITHOUT_FILES.fullmatch(arguments[0]):
            return git.command(*arguments)
        if (settings := self._users_settings.get(self.cwd)) is None:
            query = evolve(git, settings={}).command("config", "-z", "--get-regexp", sandboxed.SETTINGS)
            listed = await run_program.run(self.trees, query, self.cwd, _SECONDS, keep=MIB, trusted=True)
            if listed.status not in (0, 1):
                return listed
            settings = self._users_settings[self.cwd] = dict(_read_config(listed.stdout))
        command = git.with_settings(sandboxed.without_drivers(settings)).command(*arguments)
        # `worktree` lists or makes other checkouts, and reads nothing of this one.
        if arguments[0] == "worktree" or not (tree_around(self.cwd) and is_shared(self.cwd)):
            return command
        with sandboxed.failing_closed():
            cell = sandboxed.Cell(self.cwd, git_dir(self.cwd).resolve(), common_dir(self.cwd), settings)
            return cell.confine(command)

    async def confined(self, command: Command, read: Sequence[str] = ()) -> Command:
        """The command as it must run on the files here: in the session's sandbox, if it has one."""
        return await self.sandbox.confine(self, command, read) if self.sandbox else command

    def failure(self, subcommand: str, outcome: run_program.Outcome) -> Refused:
        cause = clip(outcome.output_tail, 500) or "Its output is too long."
        return GitFailed(f"`git {subcommand}` failed in {self.cwd}. ({cause})")

    async def require(self, *arguments: str, stdin: bytes = b"", or_status: int = 0) -> run_program.Outcome:
        """Run a command that must succeed, or else exit with `or_status`."""
        outcome = await self.run(*arguments, stdin=stdin)
        if outcome.status not in (0, or_status) or outcome.truncated:
            raise self.failure(arguments[0], outcome)
        return outcome

    async def output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return (await self.require(*arguments, stdin=stdin)).stdout

    async def text(self, *arguments: str, stdin: bytes = b"") -> str:
        return os.fsdecode(await self.output(*arguments, stdin=stdin)).removesuffix("\n")

    async def fields(self, *arguments: str, stdin: bytes = b"") -> list[str]:
        """The output of a command that was given `-z`."""
        return split_fields(await self.output(*arguments, stdin=stdin))

    async def answer(self, *arguments: str) -> str | None:
        """The output of a command whose failure only means that there is no answer."""
        outcome = await self.run(*arguments)
        return os.fsdecode(outcome.stdout).removesuffix("\n") if outcome.status == 0 else None

    async def config(self, pattern: str, *options: str) -> list[tuple[str, str]]:
        """The settings whose names match the regular expression, each with its value, in git's order."""
        return _read_config((await self.run("config", "-z", *options, "--get-regexp", pattern)).stdout)

    async def root(self) -> str:
        if tree := tree_around(self.cwd):
            return tree
        outcome = await self.run("rev-parse", "--show-toplevel")
        if outcome.status is None:
            raise self.failure("rev-parse", outcome)
        if outcome.status:
            raise Invalid(f"{self.cwd} is not in a git checkout. ({clip(outcome.output_tail, 500)})")
        return os.fsdecode(outcome.stdout).removesuffix("\n")

    async def find_commit(self, name: str) -> str | None:
        if "\0" in name:
            return None
        return await self.answer("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    async def branch_tip(self, branch: str) -> str | None:
        """`branch` must be a branch's exact name: `main~1` is none."""
        ref = f"refs/heads/{branch}"
        return None if "\0" in ref else await self.answer("show-ref", "--verify", "--hash", ref)

    async def is_ancestor(self, ancestor: str, descendant: str) -> bool:
        arguments = "merge-base", "--is-ancestor", ancestor, descendant
        return ancestor == descendant or await self.answer(*arguments) is not None

    async def is_reachable(self, commit: str, *holders: str) -> bool:
        """`holders` are arguments of `rev-list`, such as a branch or `--remotes`."""
        return commit in holders or await self.answer("rev-list", "-1", commit, "--not", *holders, "--") == ""

    async def with_upstreams(self, *refs: str) -> list[str]:
        """Each of these full refs, and then its upstream, as far as they exist."""
        # The last field is empty if the upstream does not exist.
        form, found = "--format=%(refname) %(upstream) %(upstream:trackshort)", []
        for row in filter(None, (await self.text("for-each-ref", form, *refs)).split("\n")):
            ref, upstream, exists = row.split(" ")
            if ref in refs:
                found += [ref, upstream] if exists else [ref]
        return found

    async def empty_tree(self) -> str:
        return await self.text("hash-object", "-t", "tree", "--stdin")

    async def describe(self, objects: Collection[str]) -> list[list[str]]:
        """For each object: its id with its type and its size, or with the word "missing"."""
        listing = lines(objects)
        rows = await self.text("cat-file", "--batch-check", "--buffer", stdin=listing) if objects else ""
        return [row.split() for row in rows.splitlines()]

    async def blob_sizes(self, objects: Collection[str]) -> dict[str, int]:
        return {row[0]: int(row[2]) for row in await self.describe(objects) if row[1] == "blob"}

    async def entries(self, *pathspecs: str) -> dict[str, Entry]:
        """What the index has, by path."""
        listed = await self.fields("ls-files", "-z", "--stage", "--", *pathspecs)
        rows = (row.partition("\t") for row in listed)
        return {path: Entry(*details.split()[:2]) for details, _, path in rows}

    async def submodules(self, *pathspecs: str) -> dict[str, str]:
        """The commit that the index has for each submodule, by its path."""
        entries = await self.entries(*pathspecs)
        return {path: entry.object for path, entry in entries.items() if entry.mode == SUBMODULE}

    async def set_entries(self, entries: Mapping[str, Entry]) -> None:
        """Put entries in the index, without looking at the files."""
        rows = (f"{mode} {object}\t{path}" for path, (mode, object) in entries.items() if mode != ABSENT)
        if listing := nul_terminated(rows):
            await self.output("update-index", "-z", "--index-info", stdin=listing)

    async def remove_entries(self, paths: Iterable[str]) -> None:
        if listing := nul_terminated(paths):
            await self.output("update-index", "--force-remove", "-z", "--stdin", stdin=listing)

    async def ignored(self, *arguments: str) -> list[str]:
        """The files that git ignores. With `--directory`, an ignored folder is listed without its files."""
        return await self.fields("ls-files", "-z", "--others", "--ignored", "--exclude-standard", *arguments)

    async def differences(self, old: str, new: str) -> Changes:
        """Each path that differs between two trees, with its entry in both."""
        options = ("-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none")
        fields = [] if old == new else await self.fields("diff-tree", *options, old, new)
        return dict(read_differences(fields))

    async def log(self, commits: Sequence[str], *options: str) -> list[str]:
        """What the options list of the files of each commit. `commits` are arguments of `rev-list`."""
        plain = ("-z", "--format=", "--no-renames", "--no-show-signature")
        return await self.fields("log", *plain, *options, *commits, "--")

    async def touched(self, commits: Sequence[str], *options: str) -> set[str]:
        """The paths that the commits change. A merge changes those that it has from neither parent."""
        return set(await self.log(commits, "--name-only", "--diff-merges=combined", *options)) - {""}

    async def checkout_of(self, branch: str) -> str | None:
        """The folder in which the branch is checked out, if there is one."""
        path, main = "", True
        for line in await self.fields("worktree", "list", "--porcelain", "-z"):
            if line.startswith("worktree "):
                path, main = line.removeprefix("worktree "), not path
            elif line == f"branch refs/heads/{branch}" and os.path.isdir(path):
                return await self._main_checkout(path) if main else path
        return None

    async def _main_checkout(self, listed: str) -> str:
        """In a submodule, or with `--separate-git-dir`, git lists its own folder as the main checkout."""
        if Path(self.cwd, ".git").is_file() and git_dir(self.cwd).resolve() == common_dir(self.cwd):
            return self.cwd
        if is_checkout(listed):
            return listed
        return await self.at(listed).answer("rev-parse", "--show-toplevel") or listed

    async def private_commit(self, files: str, *parents: str) -> str:
        """A commit that no branch will have. `files` is a tree, or a commit that has the tree."""
        words = (word for parent in dict.fromkeys(parents) for word in ("-p", parent))
        git = self.with_variables(**_IDENTITY)
        return await git.text("commit-tree", "--no-gpg-sign", "-m", "Turnkeeper", *words, f"{files}^{{tree}}")

    async def merge(self, ours: str, theirs: str) -> Merge:
        """Merge two commits without touching any checkout."""
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        outcome = await self.run("merge-tree", *options, ours, theirs)
        if outcome.status not in (0, 1) or not outcome.stdout:
            raise self.failure("merge-tree", outcome)
        tree, *conflicts = split_fields(outcome.stdout)
        # A few conflicts, such as a folder that was renamed to two places, belong to no file.
        return Merge(tree, conflicts or ["."] * outcome.status)

    async def tree_with(self, tree: str, entries: Mapping[str, Entry]) -> str:
        """The tree, with these entries in place of its own."""
        if not entries:
            return tree
        with self.scratch_index() as index:
            await index.output("read-tree", tree)
            await index.remove_entries(path for path, entry in entries.items() if entry.mode == ABSENT)
            await index.set_entries(entries)
            return await index.text("write-tree")

    async def merge_favouring(self, ours: str, theirs: str) -> str:
        """The merged tree, with their version of each file that conflicts."""
        tree, conflicts = await self.merge(ours, theirs)
        changes = await self.differences(tree, theirs) if conflicts else {}
        return await self.tree_with(tree, {path: changes[path].new for path in conflicts if path in changes})
