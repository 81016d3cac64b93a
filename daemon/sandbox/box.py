"""One session's sandbox. Everything that runs the session's files goes through `Box.confine`."""

import logging
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio
from attrs import evolve, field, frozen

from ...protocol.errors import Busy, Refused
from ...protocol.home import Home
from ...protocol.limits import MIB
from ...protocol.methods import Sandbox
from ...providers.confinement import Mount, Network
from ...providers.interface import Command
from ...providers.sandbox import gate, plan
from ...providers.sandbox.bubblewrap import Unavailable
from ...providers.sandbox.places import within
from ..git.command import Git
from ..git.sandboxed import failing_closed, safe_path
from ..git.transition import is_half_changed
from ..system import run_program
from ..system.home_files import write_atomically
from ..system.sandboxed_trees import tree_around
from . import inner_git, submodules
from .settings import SandboxSettings

logger = logging.getLogger(__name__)

_GIT_SECONDS, _PACK_BYTES = 600, 256 * MIB
#: By tree: held while its two views of git are compared, or the outer one is changed.
_locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()


def folder_of(session_folder: Path) -> Path:
    """Where a session's sandbox keeps its home and its /tmp."""
    return session_folder / "sandbox"


@asynccontextmanager
async def changed_outside(tree: str, session_folders: Callable[[], Iterable[Path]]) -> AsyncIterator[None]:
    """The block changes a sandboxed tree, while nothing runs there. The inside gets the change afterwards.

    `session_folders` gives those of the sessions that work in the tree, whose agents must be suspended.
    """
    async with _locks.setdefault(tree, trio.Lock()), AsyncExitStack() as stack:
        for folder in session_folders():
            if not await stack.enter_async_context(gate.emptied(folder_of(folder))):
                message = f"A command is running in the sandbox of {tree}, so its files cannot be changed"
                raise Busy(f"{message} from outside. Try again when it has ended.")
        inner_git.forget(tree)
        yield


@frozen
class Box:
    session_id: str
    allowed: Sandbox
    settings: SandboxSettings
    home: Home
    #: The variables of the session's caller.
    caller: Mapping[str, str] = field(repr=False)
    #: The user's checkouts, on which the work may land; the worktree's origin is the last. Or none.
    checkouts: Sequence[str]
    #: The session's directory, unless it has a worktree.
    plain_directory: str | None
    delegates: bool = False
    #: False for a scratch tree, where a commit that a hook or a check makes must move nothing outside.
    takes_commits: bool = True

    @property
    def _folder(self) -> Path:
        return folder_of(self.home.sessions / self.session_id)

    def for_scratch_tree(self) -> "Box":
        return evolve(self, takes_commits=False)

    async def confine(self, git: Git, command: Command, read: Sequence[str] = ()) -> Command:
        """The command, to run in the sandbox of the tree that `git` is at. It may also `read` these."""
        if not (command.needs and self._is_ready_for_agent(git.cwd)):
            await self.synchronise(git, outwards=False)
        bridge = (str(self.home.socket), self.session_id) if self.delegates and command.needs else None
        hosts = [*self.settings.hosts, *self.allowed.hosts]
        ports = [*self.settings.ports, *self.allowed.ports]
        network = Network(hosts, ports, str(self._folder / "hosts"), bridge)
        return await trio.to_thread.run_sync(self._confine, git, command, network, read)

    def _is_ready_for_agent(self, tree: str) -> bool:
        """An agent's start need not wait for `synchronise`, as the checkpoint before each prompt calls it."""
        is_tree = not self.plain_directory and os.path.isdir(tree)
        return is_tree and inner_git.is_in_step(tree) and not submodules.has_any(tree)

    def _confine(self, git: Git, command: Command, network: Network, read: Sequence[str]) -> Command:
        directory = git.cwd
        with failing_closed():
            is_ours = directory in (self.plain_directory, tree_around(directory))
            if not (is_ours and os.path.isdir(directory)):
                raise Unavailable(f"The directory {directory} is gone. Restore it, then try again.")
            if os.path.realpath(directory) != directory:
                raise Unavailable(f"The sandbox's directory {directory} has become a link to another place.")
            if self.checkouts and is_half_changed(directory):
                cause = f"A change to {directory} is half done"
                raise Unavailable(f"{cause}. Nothing runs there until it is put right.")
            others = [os.path.dirname(directory)] if self.checkouts else []
            # The agent is told the path of each check's output.
            (logs := self.home.check_logs(self.session_id)).parent.mkdir(0o700, exist_ok=True)
            logs.mkdir(0o700, exist_ok=True)
            mounts = [Mount("read", str(logs), str(logs))]
            if not self.plain_directory:
                mounts += inner_git.mounts(directory)
                mounts += submodules.mounts(directory, self._folder / "submodules")
            grant = plan.Grant(
                directory,
                os.path.realpath(self._folder),
                self.caller,
                own_files(self.home),
                list(map(os.path.realpath, (*self.checkouts, *others))),
                [*self.settings.read, *read],
                self.settings.write,
                mounts,
                network,
                self._planted(git),
                gated=self.takes_commits,
                pythons=[f"{origin}/.venv" for origin in self.checkouts[-1:]],
            )
            return plan.confine(command, grant)

    def _planted(self, git: Git) -> Callable[[str], bool]:
        """Tells the files that an agent may have written: those in a sandbox, and those that can land.

        Use the result in one of Trio's worker threads.
        """
        roots = [os.path.realpath(one) for one in self.checkouts if os.path.lexists(f"{one}/.git")]

        @cache
        def tracked(root: str, name: str) -> set[str]:
            return set(trio.from_thread.run(git.at(root).fields, "ls-files", "-z", "--", f":(literal){name}"))

        def is_planted(path: str) -> bool:
            places = ((root, os.path.relpath(path, root)) for root in roots if within(path, root))
            return bool(tree_around(path)) or any(
                below in tracked(root, below.partition("/")[0]) for root, below in places
            )

        return is_planted

    async def synchronise(self, git: Git, *, outwards: bool = True) -> None:
        """Bring the two views of git in step in this tree. With `outwards`, also fetch the inside's work."""
        if self.plain_directory or not os.path.isdir(git.cwd):
            return
        checkout = os.path.realpath(self.checkouts[-1])
        async with _locks.setdefault(git.cwd, trio.Lock()):
            if not inner_git.is_made(git.cwd):
                await inner_git.make(git, checkout)
            await submodules.update(git, checkout, self._folder / "submodules")
            if not self.takes_commits:
                inner_git.forget(git.cwd)
            try:
                await inner_git.synchronise(git, partial(self._run_script, git), outwards=outwards)
            except Refused as refusal:
                if not self.takes_commits:
                    raise
                # The agent can break its repository. Its files are still work, as uncommitted changes.
                logger.warning("Session %s: %s", self.session_id, refusal)

    async def bundle_of_the_rest(self, git: Git, base: str) -> bytes:
        async with _locks.setdefault(git.cwd, trio.Lock()):
            return await inner_git.bundle_of_the_rest(git, partial(self._run_script, git), base)

    async def _run_script(
        self, git: Git, script: str, arguments: Sequence[str], stdin: bytes
    ) -> run_program.Outcome:
        env = {"PATH": safe_path(git.env)}
        command = Command(("/bin/sh", "-c", script, "sh", *arguments), env)
        command = await trio.to_thread.run_sync(self._confine, git, command, Network(), ())
        return await run_program.run(git.trees, command, git.cwd, _GIT_SECONDS, stdin, _PACK_BYTES)

    async def tell_proxies(self) -> None:
        """A running proxy reads this file before it refuses a host."""
        with failing_closed():
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            listed = "\n".join(self.allowed.hosts)
            await trio.to_thread.run_sync(write_atomically, self._folder / "hosts", listed)


def own_files(home: Home) -> list[str]:
    """The two files may be links to other folders, such as a repository of dotfiles."""
    paths = home.state_folder, home.config_folder, home.config, home.environment
    return list(map(os.path.realpath, paths))
