"""Runs the same agent through Turnkeeper, directly and through three peers. Prints medians and ratios.

The peers listen on every interface and phone home, so this runs only where loopback is the only network.
Name some of the rigs to run only those.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.rigs import Acpx, Direct, SandboxAgent, StdioToWs, Turnkeeper

RIGS = [Turnkeeper, Direct, StdioToWs, SandboxAgent, Acpx]
CHUNKS, TOOLS = 50_000, 5_000
#: The row, what it is divided by, and the most that the ratio may be.
TARGETS = [
    ("50,000 chunks, CPU s", StdioToWs, 0.25),
    ("50,000 chunks, wall s", Direct, 1.25),
    ("5,000 tool calls, CPU s", StdioToWs, 0.6),
    ("Chunk delay, ms", StdioToWs, 2),
    ("Round trip, ms", StdioToWs, 3),
    ("Idle, MB", StdioToWs, 0.75),
]


def timed(rig, session, text):
    cpu, wall = rig.cpu(), time.monotonic()
    got = [gist for _, gist in session(text)]
    wall = time.monotonic() - wall
    return got, rig.cpu() - cpu, wall


def floods(rig, session):
    for name, text, expected in [
        (f"{CHUNKS:,} chunks", f"chunks {CHUNKS}", [str(number) for number in range(CHUNKS)]),
        (f"{TOOLS:,} tool calls", f"tools {TOOLS}", [f"Read {number}:completed" for number in range(TOOLS)]),
    ]:
        runs = [timed(rig, session, text) for _ in range(rig.runs)]
        arrived = ["".join(got).replace(":in_progress,:", ":").split(",")[:-1] for got, _, _ in runs]
        assert rig.name != "Turnkeeper" or all(got == expected for got in arrived), "something was lost"
        yield f"{name}, CPU s", median(cpu for _, cpu, _ in runs)
        yield f"{name}, wall s", median(wall for _, _, wall in runs)
        yield f"{name}, most lost", max(len(expected) - len(got) for got in arrived)


def delays(rig, session):
    stamped = [(at, chunk) for at, text in session("paced 500 100") for chunk in text.split(",")[:-1]]
    yield "Chunk delay, ms", 1000 * median(at - float(chunk.partition("@")[2]) for at, chunk in stamped)
    trips = []
    for _ in range(rig.round_trips):
        began = time.monotonic()
        assert [gist for _, gist in session("echo")] == ["0,"]
        trips.append(time.monotonic() - began)
    yield "Round trip, ms", 1000 * median(trips)


def residence(rig):
    time.sleep(1)
    yield "Idle, MB", rig.memory()
    sessions = [rig.open()]
    list(sessions[0]("echo"))
    one = rig.memory()
    for _ in range(rig.sessions):
        sessions.append(rig.open())
        list(sessions[-1]("echo"))
    yield "Each further session, MB", (rig.memory() - one) / rig.sessions
    time.sleep(5)
    cpu = rig.cpu()
    time.sleep(15)
    yield "Idle CPU with those sessions, %", (rig.cpu() - cpu) / 15 * 100


def measure(make):
    with tempfile.TemporaryDirectory() as folder, make(Path(folder)) as rig:
        session = rig.open()
        figures = dict([*delays(rig, session), *floods(rig, session)])
    with tempfile.TemporaryDirectory() as folder, make(Path(folder)) as rig:
        return figures | (dict(residence(rig)) if rig.sessions and "--quick" not in sys.argv else {})


def main():
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "Run this with `make bench`."
    rigs = [rig for rig in RIGS if rig.name in sys.argv] or RIGS
    results = {rig: measure(rig) for rig in rigs}
    print(f"{'':32}" + "".join(f"{rig.name:>15}" for rig in rigs))
    for row in results[rigs[0]]:
        print(f"{row:32}" + "".join(f"{results[rig].get(row, float('nan')):15.3f}" for rig in rigs))
    for row, base, most in TARGETS:
        if row in results.get(Turnkeeper, {}) and base in results:
            ratio = results[Turnkeeper][row] / results[base][row]
            verdict = "met" if ratio <= most else "MISSED"
            print(f"{row:32}{ratio:.2f} of {base.name}; the target of {most} is {verdict}")


if __name__ == "__main__":
    main()
