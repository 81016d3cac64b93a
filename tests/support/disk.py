"""A journal on a disk that a test can fill and slow down, on the mock clock."""

import sqlite3

import trio

from turnkeeper.daemon.store.journal import Journal
from turnkeeper.daemon.store.stale_log import NEXT_LOG


class NoReserve:
    whole = True

    def release(self):
        return False

    def refill(self):
        return True


class Disk:
    def __init__(self):
        self.full = False
        #: How long a write that goes to a thread takes.
        self.seconds = 0
        #: For each commit that is not the writer's own, whether it was synced.
        self.synced = []

    def journal(self, path):
        def transact(statements, sync):
            if self.full:
                raise sqlite3.OperationalError("database or disk is full")
            if any(sql != NEXT_LOG for sql, _ in statements):
                self.synced.append(sync)
            real(statements, sync)

        journal = Journal(path, self.offload, NoReserve())
        real, journal._writer._transact = journal._writer._transact, transact
        return journal

    async def offload(self, function, *arguments):
        await trio.sleep(self.seconds)
        return function(*arguments)
