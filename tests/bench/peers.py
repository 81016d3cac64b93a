"""Runs the same agent through Turnkeeper, directly, through three peers and through a bare Trio relay.

A machine's speed drifts, so those that a target compares run at once and take turns, round by round. The
peers listen on every interface and phone home, so this runs only where loopback is the only network. Name
some of the rigs, or of the stages (speed, streaming, residence), to run only those. `--quick` is shorter.
"""

import re
import select
import selectors
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

from bench.rigs import Acpx, BareTrio, Direct, SandboxAgent, StdioToWs, Turnkeeper
from support.daemon import PATIENCE

GROUPS = [[Turnkeeper, Direct, StdioToWs, BareTrio], [SandboxAgent], [Acpx]]
RIGS = [kind for group in GROUPS for kind in group]
QUICK = "--quick" in sys.argv
#: Two whole heartbeats.
IDLE_SECONDS = 60
STREAM_SECONDS = 5
CHUNKS, TOOLS, STREAMS = 50_000, 5_000, (1, 20, 100)
#: The row, what it is divided by, and the most that Turnkeeper's ratio may be.
TARGETS = [
    ("50,000 chunks, CPU s", StdioToWs, 0.12),
    ("50,000 chunks, wall s", Direct, 1.25),
    ("5,000 tool calls, CPU s", StdioToWs, 0.5),
    ("1 streaming, CPU %", StdioToWs, 2),
    ("20 streaming, CPU %", StdioToWs, 0.5),
    ("100 streaming, CPU %", StdioToWs, 0.75),
    ("Round trip, ms", StdioToWs, 3.5),
    ("Round trip, ms", BareTrio, 1.5),
    ("Idle, MB", StdioToWs, 0.6),
]
CEILINGS = {
    "1 streaming, chunk delay, ms": 2,
    "20 streaming, chunk delay, ms": 15,
    "100 streaming, chunk delay, ms": 30,
    "The first session, MB": 25,
    "Each further session, MB": 0.3,
    "Idle CPU with those sessions, %": 0.1,
}


@contextmanager
def running(kinds):
    with ExitStack() as stack:
        folders = (Path(stack.enter_context(tempfile.TemporaryDirectory())) for _ in kinds)
        yield [stack.enter_context(kind(folder)) for kind, folder in zip(kinds, folders, strict=True)]


def flood(rig, session, name, text, expected):
    cpu, wall = rig.cpu(), time.monotonic()
    got = [gist for _, gist in session(text)]
    yield f"{name}, wall s", time.monotonic() - wall
    yield f"{name}, CPU s", rig.cpu() - cpu
    arrived = "".join(got).split(",")[:-1]
    assert arrived == expected or not isinstance(rig, Turnkeeper), "something was lost"
    yield f"{name}, most lost", len(expected) - len(arrived)


def chunks(rig, session):
    return flood(rig, session, f"{CHUNKS:,} chunks", f"chunks {CHUNKS}", list(map(str, range(CHUNKS))))


def tools(rig, session):
    expected = [f"Read {number}:ok" for number in range(TOOLS)]
    return flood(rig, session, f"{TOOLS:,} tool calls", f"tools {TOOLS}", expected)


def paced(sessions, count, rate):
    """How late each chunk is, in milliseconds. One loop reads all the sessions, and parses afterwards."""
    arrivals = defaultdict(list)
    with selectors.DefaultSelector() as selector:
        for session in sessions:
            selector.register(session.line.websocket, selectors.EVENT_READ)
            session.begin(f"paced {count} {rate}")
        while selector.get_map():
            ready = selector.select(PATIENCE)
            assert ready, "no answer"
            for websocket in (key.fileobj for key, _ in ready):
                websocket.read(None)
                arrivals[websocket].append((time.monotonic(), text := "".join(websocket.received)))
                websocket.received.clear()
                if "stopReason" in text:
                    selector.unregister(websocket)
    for frames in arrivals.values():
        found = [(at, *chunk) for at, text in frames for chunk in re.findall(r"(\d+)@([\d.]+),", text)]
        assert [int(number) for _, number, _ in found] == list(range(count)), "something was lost"
        yield from (1000 * (at - float(sent)) for at, _, sent in found)


def round_trips(rig, session):
    for _ in range(rig.round_trips):
        began = time.monotonic()
        assert [gist for _, gist in session("echo")] == ["0,"]
        yield "Round trip, ms", 1000 * (time.monotonic() - began)


def speed(rigs):
    sessions = [rig.open() for rig in rigs]
    for measure in (round_trips, chunks, tools):
        for _ in range(min(rigs[0].rounds, 5) if QUICK else rigs[0].rounds):
            for rig, session in zip(rigs, sessions, strict=True):
                if rig.floods or measure is round_trips:
                    yield from ((rig, *sample) for sample in measure(rig, session))


def streaming(rigs):
    """Each session has a client of its own, and streams 50 chunks a second."""
    sessions = {rig: [] for rig in rigs}
    for count in STREAMS:
        for rig, opened in sessions.items():
            opened += [rig.open() for _ in range(count - len(opened))]
        for rig in rigs * (1 if QUICK else 3):
            cpu = rig.cpu()
            late = median(paced(sessions[rig], 50 * STREAM_SECONDS, 50))
            yield rig, f"{count} streaming, CPU %", 100 * (rig.cpu() - cpu) / STREAM_SECONDS
            yield rig, f"{count} streaming, chunk delay, ms", late


def idle(rigs, seconds):
    """Clients that do nothing but answer pings."""
    deadline, websockets = time.monotonic() + seconds, [one for rig in rigs for one in rig.websockets]
    while (left := deadline - time.monotonic()) > 0:
        for websocket in select.select(websockets, [], [], left)[0]:
            websocket.read(None)


def residence(rigs):
    time.sleep(3)
    for rig in rigs:
        yield rig, "Idle, MB", (none := rig.memory())
        shared_once = rig.memory(shared_once=True)
        list(rig.open()("echo"))
        one = rig.memory()
        yield rig, "The first session, MB", rig.memory(shared_once=True) - shared_once
        yield rig, "The first session, with shared pages counted twice, MB", one - none
        for _ in range(rig.sessions):
            list(rig.open()("echo"))
        yield rig, "Each further session, MB", (rig.memory() - one) / rig.sessions
    if QUICK:
        return
    idle(rigs, 5)
    before = [rig.cpu() for rig in rigs]
    idle(rigs, IDLE_SECONDS)
    for rig, cpu in zip(rigs, before, strict=True):
        yield rig, "Idle CPU with those sessions, %", (rig.cpu() - cpu) / IDLE_SECONDS * 100


def report(kinds, samples):
    table = {
        row: {kind: (max if row.endswith("lost") else median)(values) for kind, values in cells.items()}
        for row, cells in samples.items()
    }
    print(f"{'':32}" + "".join(f"{kind.name:>15}" for kind in kinds))
    for row, cells in table.items():
        print(f"{row:32}" + "".join(f"{cells[kind]:15.3f}" if kind in cells else " " * 15 for kind in kinds))
    for row, base, most in TARGETS:
        if (cells := table.get(row, {})).keys() >= {Turnkeeper, base}:
            ratio = cells[Turnkeeper] / cells[base]
            verdict = "met" if ratio <= most else "MISSED"
            print(f"{row:32}{ratio:.2f} of {base.name}; the target of {most} is {verdict}")
    for row, most in CEILINGS.items():
        if (figure := table.get(row, {}).get(Turnkeeper)) is not None:
            print(f"{row:32}{figure:.3f}; the target of {most} is {'met' if figure <= most else 'MISSED'}")


def main():
    assert not Path("/proc/net/route").read_text().splitlines()[1:], "Run this with `make bench`."
    kinds = [kind for kind in RIGS if kind.name in sys.argv] or RIGS
    resident = [kind for kind in kinds if kind.sessions]
    streamers = [kind for kind in kinds if kind in (Turnkeeper, StdioToWs)]
    samples = defaultdict(lambda: defaultdict(list))
    stages = [(speed, kinds), (streaming, streamers), (residence, resident)]
    for group in GROUPS:
        for stage, chosen in [one for one in stages if one[0].__name__ in sys.argv] or stages:
            with running([kind for kind in group if kind in chosen]) as rigs:
                for rig, row, value in stage(rigs) if rigs else ():
                    samples[row][type(rig)].append(value)
    report(kinds, samples)


if __name__ == "__main__":
    main()
