"""All the process trees of one daemon, and the markers that tell them apart.

Every agent is started with `TURNKEEPER_TREE_<home>=<run>:<session>:<generation>`. The home is in
the variable's name, so a daemon started by an agent adds a marker and overwrites none. A tree's
rlimit mark holds the same in one number: a leading 1, then bits for the home, the run and the tree.
"""

import hashlib
import itertools
import logging
import os
import secrets
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Protocol

import trio

from .kill import TreeKiller
from .table import ProcessTable
from .tree import ProcessTree, Tree, kill_in_thread
from .usage import tree_usage
from .watcher import Watcher

logger = logging.getLogger(__name__)

# The rlimit marks stay far from every value for "unlimited", which all other processes have.
_MARKS = range(2**61, 2**62)
_HOME_BITS, _RUN_BITS = 28, 13


def _share(whole: range, number: int, bits: int) -> range:
    """Split `whole` into `2**bits` equal parts, and return the part that `number` selects."""
    size = len(whole) >> bits
    start = whole.start + number % 2**bits * size
    return range(start, start + size)


class TreeManager(Protocol):
    def tree(self, session_id: str, generation: int) -> Tree:
        """The tree of this generation: one to spawn, or one that an earlier actor or daemon left."""

    async def measure(self, leaders: Collection[int]) -> dict[int, tuple[int, float]]:
        """Resident bytes and CPU seconds of each leader with its descendants."""


class ProcessTreeManager:
    def __init__(self, home: Path, kill_grace: float) -> None:
        # The inode tells this home from one at the same path in a container.
        stat = home.stat()
        identity = f"{stat.st_dev}:{stat.st_ino}:".encode() + os.fsencode(home.resolve())
        digest = hashlib.sha256(identity).hexdigest()[:16].upper()
        self._variable = f"TURNKEEPER_TREE_{digest}"
        self._table = ProcessTable(self._variable)
        self._home_marks = _share(_MARKS, int(digest, 16), _HOME_BITS)
        run_marks = _share(self._home_marks, secrets.randbits(_RUN_BITS), _RUN_BITS)
        self._unused_marks = (mark for _ in itertools.count() for mark in run_marks)
        self._run = secrets.token_hex(8)
        self._grace = kill_grace
        self._trees: dict[str, ProcessTree] = {}
        # Match only this run's markers: another daemon may have started by the time the sweeper runs.
        self._watcher = Watcher(self._variable, f"{self._run}:.+", run_marks, kill_grace)

    @asynccontextmanager
    async def tended(self) -> AsyncIterator[TreeManager]:
        """Kill leftover trees on entry and exit, and run a watcher between. Hold the home's lock first."""
        await self._sweep()
        async with trio.open_nursery() as nursery:
            await nursery.start(self._watcher.run)
            try:
                yield self
            finally:
                with trio.CancelScope(shield=True):
                    await self._sweep()
                nursery.cancel_scope.cancel()

    def tree(self, session_id: str, generation: int) -> Tree:
        name = f"{session_id}:{generation}"
        if name not in self._trees:
            marker = {self._variable: f"{self._run}:{name}"}
            mark = next(self._unused_marks)
            killer = TreeKiller(self._table, rf"\w+:{name}", range(mark, mark + 1))
            self._trees[name] = ProcessTree(marker, mark, killer, self._grace, self._trees_changed)
        return self._trees[name]

    async def measure(self, leaders: Collection[int]) -> dict[int, tuple[int, float]]:
        return await trio.to_thread.run_sync(tree_usage, leaders) if leaders else {}

    def _trees_changed(self) -> None:
        self._trees = {name: tree for name, tree in self._trees.items() if not tree.gone}
        leaders = (tree.leader for tree in self._trees.values())
        self._watcher.tell(leader.pid for leader in leaders if leader and leader.returncode is None)

    async def _sweep(self) -> None:
        if survivors := await kill_in_thread(TreeKiller(self._table, ".+", self._home_marks), self._grace):
            logger.warning("These agent processes survived SIGKILL: %s", survivors)
