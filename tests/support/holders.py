"""Real holders that run as tasks of the test, over trees that the test supplies."""

import os
import socket
from contextlib import closing
from pathlib import Path

import trio

from turnkeeper.protocol.version import installation
from turnkeeper.providers.config.environment import Environment
from turnkeeper.providers.holder.server import Holder


class Providers(dict):
    """Stands in for `Registry`."""

    environment, folder, preferred = Environment({}), Path("/nonexistent"), ()

    def reserve(self, name):
        return 0


class TaskHolder:
    """Cancelling `life` is `kill -9`, after which its trees are swept as a watcher would sweep them."""

    def __init__(self, launcher, run):
        self.launcher, self.run = launcher, run
        self.life, self.trees = trio.CancelScope(), []
        self.server = Holder(self, lambda _: launcher.providers, launcher.installation)

    def tree(self, name):
        self.trees.append(tree := self.launcher.trees.tree(name))
        return tree

    async def live(self, listener):
        with self.life:
            with closing(listener):
                await self.server.serve(listener)
            await self.server.kill_all()
        self.die()

    def die(self):
        self.life.cancel()
        self.launcher.holders.pop(self.run, None)
        for tree in self.trees:
            tree.exit()


class TaskLauncher:
    """Stands in for `Launcher`. Its holders live in `nursery`, and so can outlive a daemon."""

    def __init__(self, nursery, trees, providers):
        self.nursery, self.trees, self.providers = nursery, trees, providers
        self.installation, self.holders, self.home, self.holder_log = installation(), {}, self, "the log"
        self._started = 0

    def _address(self, run):
        return f"\0turnkeeper-test-{os.getpid()}-{id(self)}-{run}"

    def holder_runs(self):
        return list(self.holders)

    async def start(self, _):
        self._started += 1
        run = str(self._started)
        self.holders[run] = holder = TaskHolder(self, run)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(self._address(run))
        listener.listen()
        self.nursery.start_soon(holder.live, listener, name="holder")
        return run

    def connect(self, run):
        connection = socket.socket(socket.AF_UNIX)
        if error := connection.connect_ex(self._address(run)):
            connection.close()
            raise OSError(error, os.strerror(error))
        return connection

    def forget(self, run):
        pass

    async def sweep(self, spared=()):
        for run, holder in list(self.holders.items()):
            if run not in spared:
                holder.die()
