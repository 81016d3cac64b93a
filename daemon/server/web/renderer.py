"""Renders Markdown in a worker process, which lives only while there is work for it.

A thread would not do: a regular expression holds the interpreter's lock for as long as it runs, so an
agent's text could stall every session. And the libraries' memory would never be given back.
"""

import json
import subprocess
from contextlib import suppress

import trio
from attrs import define, field

from ....protocol.errors import OverLimit
from ....protocol.limits import MIB, RENDER_CHARACTERS
from ....providers.config.command import python_module
from ...system.side_tasks import contained

_COMMAND = python_module(f"{__package__}.markup")
_ANSWER_SECONDS = 10
_IDLE_SECONDS = 120
#: A short text can make a long page, by using one long link many times.
_ANSWER_BYTES = 4 * MIB


@define
class _Job:
    text: str
    html: str | None = None
    done: trio.Event = field(factory=trio.Event)


class Renderer:
    def __init__(self) -> None:
        self._submit, self._jobs = trio.open_memory_channel[_Job](0)

    async def render(self, text: str) -> str:
        if len(text) > RENDER_CHARACTERS:
            message = f"At most {RENDER_CHARACTERS:,} characters are rendered. Show this as plain text."
            raise OverLimit(message)
        await self._submit.send(job := _Job(text))
        await job.done.wait()
        if job.html is None:
            raise OverLimit("That text could not be rendered. Show it as plain text.")
        return job.html

    async def run(self) -> None:
        async for job in self._jobs:
            with contained("Rendering Markdown"):  # The next job starts a new worker.
                await self._run_worker(job)
            job.done.set()

    async def _run_worker(self, job: _Job) -> None:
        """Run one worker until it idles or fails. If the daemon is killed, the worker sees EOF and exits."""
        pipe = subprocess.PIPE
        # The worker gets its own process session, so that a Ctrl-C meant for the daemon misses it.
        worker = await trio.lowlevel.open_process(
            _COMMAND, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
        )
        assert worker.stdio
        try:
            while await _render_job(job, worker.stdio):
                with trio.move_on_after(_IDLE_SECONDS) as idle:
                    job = await self._jobs.receive()
                if idle.cancelled_caught:
                    return
        finally:
            job.done.set()
            worker.kill()
            with trio.CancelScope(shield=True):
                await worker.stdio.aclose()
                await worker.wait()


async def _render_job(job: _Job, worker: trio.abc.Stream) -> bool:
    """Have the worker render one job. Returns whether the worker can take another."""
    answer = bytearray()
    with trio.move_on_after(_ANSWER_SECONDS), suppress(trio.BrokenResourceError):
        await worker.send_all(json.dumps(job.text).encode() + b"\n")
        while len(answer) < _ANSWER_BYTES and (data := await worker.receive_some()):
            answer += data
            if answer.endswith(b"\n"):
                job.html = json.loads(answer)
                break
    job.done.set()
    return job.html is not None
