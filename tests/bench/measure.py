"""`make bench`: measures a real daemon with the scripted agent, for docs/performance.md."""

import statistics
import tempfile
import time
from pathlib import Path

import psutil

from support.daemon import Daemon

RUNS = 5
MB = 1_000_000


def cpu_seconds(daemon):
    return sum(psutil.Process(daemon.process.pid).cpu_times()[:2])


def resident(daemon):
    """The daemon and its watcher. No agent may be running."""
    process = psutil.Process(daemon.process.pid)
    (watcher,) = process.children()
    return (process.memory_info().rss + watcher.memory_info().rss) / MB


def stream(daemon, chunks, pause):
    session = daemon.session()
    cpu, wall = cpu_seconds(daemon), time.monotonic()
    turn = session.start(["count", chunks, pause])
    while not session.events or session.events[-1]["type"] != "turn.ended":
        session.connection.receive()
    cpu, wall = cpu_seconds(daemon) - cpu, time.monotonic() - wall
    assert session.events.said(turnId=turn) == "".join(f"{n}," for n in range(chunks)), "text was lost"
    session.call("session.suspend")
    return cpu, wall, len(session.events.of("message"))


def main():
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon:
        time.sleep(1)
        print(f"Idle, with the watcher: {resident(daemon):.1f} MB resident")
        for chunks, pause in [(50_000, 0), (500_000, 0), (50_000, 0.00001)]:
            runs = [stream(daemon, chunks, pause) for _ in range(RUNS)]
            cpu, wall, events = map(statistics.median, zip(*runs, strict=True))
            pace = "with a sleep after each" if pause else "flat out"
            print(f"{chunks:,} chunks {pace}: {cpu:.2f} CPU s, {wall:.2f} s wall, {events} events")
        print(f"Idle again: {resident(daemon):.1f} MB resident")


if __name__ == "__main__":
    main()
