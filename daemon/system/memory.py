"""Gives memory back to the system once the daemon is idle. Otherwise memory use would stay at its peak."""

import ctypes
import gc

import trio

from ..store.journal import Journal

_QUIET_SECONDS = 2
#: More objects than a batch of output creates, so that a batch is freed before any collection walks it.
_YOUNG_OBJECTS = 20_000


async def trim_when_quiet(journal: Journal) -> None:
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # Only glibc has it.
    # Objects created at start-up are permanent, so freeze them: later collections then skip them.
    gc.collect()
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    changed = trio.Event()
    journal.observers.add(lambda _: changed.set())
    while True:
        # Streamed text is a commit, though no change, and a collection would hold it up.
        changed, before = trio.Event(), journal.data_version()
        await trio.sleep(_QUIET_SECONDS)
        if journal.data_version() == before:
            journal.drop_caches()
            gc.collect()
            if trim:
                trim(0)
            await changed.wait()
