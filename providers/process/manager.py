"""The process trees of one run, and the markers that tell them apart. A run is one daemon or one holder.

Every agent is started with `TURNKEEPER_TREE_<home>=<run>:<session>:<generation>`. The home is in
the variable's name, so a daemon started by an agent adds a marker and overwrites none. A tree's
rlimit mark holds the same in one number: a leading 1, then bits for the home, the run and the tree.
"""

import itertools
import logging
import os
import re
import secrets
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Self

import trio

from ...protocol import platform
from .kill import TreeKiller
from .scopes import Scopes
from .table import ProcessTable, marker_variable
from .tree import Tree, kill_in_thread
from .usage import TreeUsage, tree_usage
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


def _place(run: str) -> int:
    return int(run, 16) % (1 << _RUN_BITS)


def new_run(others: Collection[str] = ()) -> str:
    """A name for a run that shares no rlimit mark with the `others`."""
    taken = set(map(_place, others))
    while _place(run := secrets.token_hex(8)) in taken:
        pass
    return run


def tree_name(session_id: str, generation: int) -> str:
    return f"{session_id}:{generation}"


def session_of(tree: str) -> str:
    return tree.rpartition(":")[0]


class TreeManager:
    def __init__(
        self, home: Path, kill_grace: float, run: str | None = None, scopes: Scopes | None = None
    ) -> None:
        self._scopes = scopes
        self.run = run or new_run()
        self.kill_grace = kill_grace
        self._variable = marker_variable(home)
        self._table = ProcessTable(self._variable)
        self._home_marks = _share(_MARKS, int(self._variable.rpartition("_")[2], 16), _HOME_BITS)
        run_marks = self._marks_of(self.run)
        self._unused_marks = (mark for _ in itertools.count() for mark in run_marks)
        self._trees: dict[str, Tree] = {}
        # Match only this run's markers: other runs go on, and more may start before the sweeper does.
        self._own = f"{self.run}:.+"
        self._watcher = Watcher(self._variable, self._own, run_marks, kill_grace)

    def _marks_of(self, run: str) -> range:
        return _share(self._home_marks, _place(run), _RUN_BITS)

    def run_marker(self, run: str) -> dict[str, str]:
        """The marker of a holder itself, by which `sweep` finds it."""
        return {self._variable: f"{run}:"}

    def leave_inherited_tree(self) -> None:
        """If an agent of this home started this process, stop passing that agent's marks on to children."""
        os.environ.pop(self._variable, None)
        if platform.current.read_mark(os.getpid()) in self._home_marks:
            platform.current.drop_own_mark()

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[Self]:
        """Kill this run's trees on exit, and have a watcher do so if this process is killed."""
        async with trio.open_nursery() as nursery:
            self._watcher.nursery = nursery
            try:
                yield self
            finally:
                self._watcher.nursery = None
                with trio.CancelScope(shield=True):
                    await self._kill(self._own, [self._marks_of(self.run)])
                nursery.cancel_scope.cancel()

    async def sweep(self, spared: Collection[str] = ()) -> None:
        """Kill the holders and trees of all the home's runs but the `spared`. Hold the home's lock first."""
        marks, start = [], self._home_marks.start
        for kept in sorted(map(self._marks_of, spared), key=lambda kept: kept.start):
            marks.append(range(start, kept.start))
            start = kept.stop
        marks.append(range(start, self._home_marks.stop))
        await self._kill("".join(f"(?!{run}:)" for run in spared) + ".+", marks)

    def tree(self, name: str) -> Tree:
        """The tree of this name: one to spawn, or one that another run has spawned."""
        if name not in self._trees:
            marker = {self._variable: f"{self.run}:{name}"}
            mark = next(self._unused_marks)
            killer = TreeKiller(self._table, rf"\w+:{re.escape(name)}", range(mark, mark + 1))
            scope = partial(self._scopes.prefix, name) if self._scopes else None
            tree = Tree(marker, mark, killer, self.kill_grace, self._watcher, self._trees_changed, scope)
            self._trees[name] = tree
        return self._trees[name]

    async def measure(self, leaders: Mapping[int, int]) -> dict[int, TreeUsage]:
        return await trio.to_thread.run_sync(tree_usage, leaders) if leaders else {}

    def _trees_changed(self) -> None:
        self._trees = {name: tree for name, tree in self._trees.items() if not tree.gone}
        leaders = (tree.leader for tree in self._trees.values() if tree.may_hide)
        self._watcher.tell(leader.pid for leader in leaders if leader and leader.returncode is None)

    async def _kill(self, pattern: str, marks: list[range]) -> None:
        if survivors := await kill_in_thread(TreeKiller(self._table, pattern, *marks), self.kill_grace):
            logger.warning("These agent processes survived SIGKILL: %s", survivors)
