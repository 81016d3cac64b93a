"""A process that outlives a killed holder or daemon just long enough to kill its trees.

The watcher is `sh` blocked on a pipe, because an idle Python costs 9 MB. The kernel closes the pipe
however its parent dies, and the shell then executes the sweeper. PR_SET_PDEATHSIG cannot do this job: it
reaches only direct children, and fires as soon as the worker thread that spawned them retires.
"""

import logging
import subprocess
from collections.abc import Iterable
from contextlib import suppress

import trio

from ..config.command import python_module

logger = logging.getLogger(__name__)

# Each line replaces the list of the agents' pids. A line that was cut short makes `read` fail.
_SCRIPT = """trap '' HUP INT; pids=; while read -r line; do pids=$line; done; exec "$@" $pids"""


class Watcher:
    def __init__(self, variable: str, pattern: str, marks: range, grace: float) -> None:
        arguments = map(str, (variable, pattern, marks.start, marks.stop, grace))
        sweeper = [*python_module(f"{__package__}.sweeper"), *arguments]
        self._argv = ["/bin/sh", "-c", _SCRIPT, "turnkeeper-watcher", *sweeper]
        self._leaders = ""
        self._changed = trio.Event()
        #: Where to run the watcher, until it has been started. Nothing is watched without this.
        self.nursery: trio.Nursery | None = None
        self._starting = trio.Lock()

    async def start(self) -> None:
        """Call this before each spawn. A daemon that has spawned nothing has no watcher."""
        if not self.nursery:
            return
        async with self._starting:
            if self.nursery:
                await self.nursery.start(self._run)
                self.nursery = None

    def tell(self, leaders: Iterable[int]) -> None:
        if (line := " ".join(map(str, leaders))) != self._leaders:
            self._leaders = line
            self._changed.set()

    async def _run(self, task_status: trio.TaskStatus[None]) -> None:
        """Keep a watcher alive until cancelled. Only a failure to start the first one is raised."""
        process = await self._spawn()
        task_status.started()
        while True:
            await self._feed(process)
            logger.warning("The watcher exited with status %s; starting another.", process.returncode)
            exited = process
            while process is exited:
                await trio.sleep(0.1)
                with suppress(OSError):  # The machine may be out of processes or descriptors for a while.
                    process = await self._spawn()

    async def _spawn(self) -> trio.Process:
        null = subprocess.DEVNULL
        return await trio.lowlevel.open_process(
            self._argv, stdin=subprocess.PIPE, stdout=null, stderr=null, start_new_session=True
        )

    async def _feed(self, process: trio.Process) -> None:
        assert process.stdin
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_leaders, process.stdin)
                await process.wait()
                nursery.cancel_scope.cancel()
        finally:
            with trio.CancelScope(shield=True):
                process.kill()
                await process.wait()
                await process.stdin.aclose()

    async def _send_leaders(self, pipe: trio.abc.SendStream) -> None:
        with suppress(trio.BrokenResourceError):
            while True:
                self._changed = trio.Event()
                await pipe.send_all(f"{self._leaders}\n".encode())
                await self._changed.wait()
