"""How long `turnkeeper ls` takes, and how the display's cost grows. Run with tests/ on PYTHONPATH."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from support.daemon import Daemon
from turnkeeper.daemon.cli.render.markdown import Stream
from turnkeeper.providers.demo.showcase import ANSWER

RUNS = 21
SESSIONS = 20


def timed(daemon, *argv):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    walls, cpus = [], []
    for _ in range(RUNS):
        began, spent = time.perf_counter(), cpu()
        subprocess.run(argv, env=daemon.env, check=True, stdout=subprocess.DEVNULL)
        walls.append(time.perf_counter() - began)
        cpus.append(cpu() - spent)
    return f"{statistics.median(walls):.3f} s, {statistics.median(cpus):.3f} s of CPU (medians of {RUNS})"


def rendering(text):
    began, stream = time.process_time(), Stream()
    for start in range(0, len(text), 4096):
        stream.add(text[start : start + 4096])
        stream.settle(100)
        stream.preview(100)
    return time.process_time() - began


def main():
    program = Path(sys.executable).with_name("turnkeeper")
    with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon:
        for _ in range(SESSIONS):
            daemon.session().call("session.suspend")
        print(f"python -c pass: {timed(daemon, sys.executable, '-c', 'pass')}")
        print(f"ls, {SESSIONS} sessions: {timed(daemon, program, 'ls')}")
    for name, text in [("mixed Markdown", ANSWER + "\n"), ("one paragraph", "word " * 80)]:
        figures = (f"{size} kB in {rendering(text * (size * 1000 // len(text))):.2f} s" for size in (50, 200))
        print(f"rendering {name}: {', '.join(figures)} of CPU")
    print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
