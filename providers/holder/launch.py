"""Starts a home's holders, connects to them, and kills what is left of those that are gone."""

import os
import socket
import subprocess
from collections.abc import Collection

import trio

from ...protocol.home import Home, socket_address
from ...protocol.version import installation
from ..config.command import python_module
from ..process.manager import TreeManager, new_run
from ..process.scopes import scope_command

_LOG_BYTES = 1024 * 1024


class Launcher:
    """A holder is named by its run, which is also in the marker of each of its trees."""

    def __init__(self, home: Home, trees: TreeManager, *, under_systemd: bool = False) -> None:
        self.home = home
        self.installation = installation()
        self._trees = trees
        self._under_systemd = under_systemd

    def connect(self, run: str) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.setblocking(False)
        try:
            with socket_address(self.home.holder_socket(run)) as address:
                connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection

    async def start(self, nursery: trio.Nursery) -> str:
        """Returns the new holder's run. Its socket takes connections at once. May raise OSError."""
        run = new_run([self._trees.run, *self.home.holder_runs()])
        path = self.home.holder_socket(run)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                with socket_address(path) as address:
                    listener.bind(address)
                path.chmod(0o600)
                listener.listen()
                await self._spawn(run, listener, nursery)
            except BaseException:
                path.unlink(missing_ok=True)
                raise
        return run

    async def _spawn(self, run: str, listener: socket.socket, nursery: trio.Nursery) -> None:
        arguments = self.home.state_folder, run, listener.fileno(), self._trees.kill_grace
        argv = [*python_module(f"{__package__}.main"), *map(str, arguments)]
        if self._under_systemd and (scope := await scope_command()):
            unit = f"--unit=turnkeeper-holder-{run}", "--description=The holder of Turnkeeper's agents"
            argv = [*scope, *unit, *argv, *scope]
        log = os.open(self.home.holder_log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            if os.fstat(log).st_size > _LOG_BYTES:
                os.ftruncate(log, 0)
            process = await trio.lowlevel.open_process(
                argv,
                cwd="/",
                env={**os.environ, **self._trees.run_marker(run)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        finally:
            os.close(log)
        nursery.start_soon(process.wait)

    def forget(self, run: str) -> None:
        self.home.holder_socket(run).unlink(missing_ok=True)

    async def sweep(self, spared: Collection[str] = ()) -> None:
        """Kill all of the home's holders and trees, except those of the `spared` runs."""
        await self._trees.sweep(spared)
        for run in set(self.home.holder_runs()).difference(spared):
            self.forget(run)
