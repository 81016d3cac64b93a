"""Real processes under random abuse, checked by the auditor. `make soak` runs the long one."""

import argparse
import random as randomness
import signal
import socket
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import trio
import trio_websocket

from support.auditor import audit, journal_of
from support.crowd import Crowd
from support.daemon import PATIENCE, Daemon, alive, until

#: What the allocator may keep between the daemon's warming up and the last calm.
MEMORY_SLACK = 4_000_000


class Soak:
    def __init__(self, daemon, random):
        self.daemon, self.random, self.done = daemon, random, Counter()

    async def dial(self, nursery):
        address = urlsplit(self.daemon.url)
        stream = await trio.open_tcp_stream(address.hostname, address.port)
        headers = [(b"authorization", f"Bearer {self.daemon.token}".encode())]

        def yank():
            with suppress(OSError):
                stream.socket.shutdown(socket.SHUT_RDWR)
            stream.socket.close()

        # The library waits for ever on a handshake that the other end has dropped.
        with trio.move_on_after(5):
            return await trio_websocket.wrap_client_stream(
                nursery, stream, "localhost", "/rpc", extra_headers=headers
            ), yank
        yank()
        raise ConnectionResetError

    async def harass_agents(self, seconds):
        with trio.move_on_after(seconds):
            while True:
                await trio.sleep(self.random.random() * 0.5)
                with suppress(psutil.Error, IndexError):
                    children = [child for holder in self.daemon.holders() for child in holder.children()]
                    agent = self.random.choice([child for child in children if "-IS" in child.cmdline()])
                    agent.send_signal(number := self.random.choice([signal.SIGKILL, signal.SIGSTOP]))
                    self.done[f"agent {number.name}"] += 1

    async def kill_daemon(self):
        self.daemon.kill()
        self.done["daemon SIGKILL"] += 1
        await trio.to_thread.run_sync(self.daemon.start)

    async def calm(self, crowd):
        """With every session suspended and every client connected: the daemon's memory and descriptors."""
        with trio.fail_after(10 * PATIENCE):
            await crowd.wind_down()
        assert all(testimony.usable for testimony in crowd.testimonies), "1: no session is wedged"
        assert not [pid for project in self.daemon.projects for pid in project.survivors()], "10: no strays"
        await trio.sleep(5)  # Closing connections linger, and the daemon shrinks once it has been quiet.
        process = psutil.Process(self.daemon.process.pid)
        return process.memory_info().rss, process.num_fds()

    async def run(self, sessions, kills, calms, seconds):
        async with trio.open_nursery() as nursery:
            crowd = Crowd(nursery, self.dial, self.random, pause=max(0.5, sessions / 15))
            for _ in range(sessions):
                await crowd.add_session("scripted", str(self.daemon.project(ignore_eof=True).path))
            async with crowd.busy():
                for _ in range(kills):
                    await self.harass_agents(self.random.random() * 2 * seconds)
                    await self.kill_daemon()
            usage = []
            for _ in range(calms):
                async with crowd.busy():
                    await self.harass_agents(5 * seconds)
                usage.append(await self.calm(crowd))
            nursery.cancel_scope.cancel()
        return crowd.testimonies, usage


def soak(folder, seed, sessions, kills, calms, seconds):
    """`seconds` is the mean time between kills. Returns what was done and found, and the usage."""
    with Daemon(folder, cancel_grace=0.5, start_timeout=10) as daemon:
        run = Soak(daemon, randomness.Random(seed))
        testimonies, usage = trio.run(run.run, sessions, kills, calms, seconds)
        daemon.stop()
        totals = run.done
        for testimony, project in zip(testimonies, daemon.projects, strict=True):
            prompts = [heard["prompt"][-1]["text"] for heard in project.heard("session/prompt")]
            events = journal_of(daemon.home / "journal.db", testimony.id)
            totals += audit(testimony, events, prompts, project.trace("effects"), punctual=False)
            assert not project.trace("twins"), "3: never two processes"
            totals["agents"] += len(project.trace("pids"))
        # The process table too, for any that never got as far as writing down its pid.
        until(lambda: not _working_in(folder))
    assert not totals["interrupted"], "11: every turn outlives the daemon"
    assert len({descriptors for _, descriptors in usage}) == 1, f"descriptors are flat: {usage}"
    return totals, usage


def _working_in(folder):
    processes = psutil.process_iter(["cwd"])
    return [p for p in processes if (p.info["cwd"] or "").startswith(f"{folder}/project") and alive(p.pid)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "seed": randomness.randrange(10**6),
        "sessions": 50,
        "kills": 100,
        "calms": 6,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    print(f"Seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        totals, usage = soak(Path(folder), **vars(options), seconds=3)
    for name, count in sorted(totals.items()):
        print(f"{count:8,} {name}")
    print(
        "At each calm:",
        ", ".join(f"{memory / 1e6:.1f} MB and {fds} descriptors" for memory, fds in usage),
    )
    assert usage[-1][0] - usage[len(usage) // 3][0] < MEMORY_SLACK, "memory is flat"
    print("No lost or repeated event, double run, wedged session or stray.")


if __name__ == "__main__":
    main()
