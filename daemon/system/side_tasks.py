"""Keeps a failure in work on the side, such as a hook or a status line, from ending the daemon."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from ...protocol.backoff import backoff

logger = logging.getLogger(__name__)


@contextmanager
def contained(subject: str) -> Iterator[None]:
    """Log any failure of the block, and go on after it. A cancellation passes through."""
    try:
        yield
    except* Exception:
        logger.exception("%s failed. The daemon goes on.", subject)


async def keep_running(subject: str, task: Callable[..., Awaitable[None]], *arguments: object) -> None:
    """Run the task until it returns, starting it again after each failure."""
    for pause in backoff(0.1, 60):
        with contained(subject):
            await task(*arguments)
            return
        await trio.sleep(pause)
