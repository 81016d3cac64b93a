"""`--host` beside a local command. Run inside tests/real/offline.sh, with tests/ on PYTHONPATH."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from support.sshd import PROGRAM, Machines
from support.terminal import run_arguments

RUNS, SESSIONS, CHUNKS = 21, 20, 50_000


def timed(env, *arguments):
    began = time.perf_counter()
    shown = subprocess.run([PROGRAM, *arguments], env=env, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - began, shown


def main():
    with tempfile.TemporaryDirectory() as folder, Machines(Path(folder)) as machines:
        far = machines.far
        ways = {"local": [far.env], "over ssh": [machines.near.env, "--host", "build"]}
        machines.share_connections()
        for _ in range(SESSIONS):
            timed(*ways["over ssh"], *run_arguments(far.project(), "hi"))
        pairs = [[timed(*way, "ls")[0] for way in ways.values()] for _ in range(RUNS)]
        local, remote = map(statistics.median, zip(*pairs, strict=True))
        print(f"ls, {SESSIONS} sessions: {local:.3f} s; over ssh {remote:.3f} s, {remote / local:.2f} times")
        for name, way in ways.items():
            seconds, shown = timed(*way, *run_arguments(far.project(), ["count", CHUNKS]))
            assert shown.strip() == "".join(f"{number}," for number in range(CHUNKS))
            print(f"{CHUNKS:,} chunks, {name}: {seconds:.2f} s, none lost")
    print(f"load average: {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
