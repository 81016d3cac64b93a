"""`top`: what the agents that are awake are using."""

import sys
import time
from collections import Counter

import click

from ....protocol.text import JsonObject
from ..args.lookup import awake_sessions
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..render.session_rows import ELASTIC, FIGURES, row
from ..terminal.tables import Table, megabytes
from ..terminal.text import is_terminal, show_json, show_rows, terminal_size, write

_HEADINGS = ("ID", "STATE", "PROVIDER", "TITLE", "CPU", *FIGURES, "STATUS")
_OPTIONAL = ("TOKENS", "PROVIDER", "COST", "CONTEXT", "MEMORY")


class _Meter:
    """Draws `top`. A process's CPU figure is its share of a core since the previous frame."""

    def __init__(self) -> None:
        self._before: dict[int, float] = {}
        self._then = 0.0

    def frame(self, awake: list[JsonObject]) -> list[str]:
        processes = [session["process"] or {} for session in awake]
        now, cpu = time.monotonic(), {p["pid"]: p["cpu"] for p in processes if p.get("cpu") is not None}
        shares = {
            pid: f"{max(0, cpu[pid] - self._before[pid]) / (now - self._then):.0%}"
            for pid in cpu.keys() & self._before.keys()
        }
        self._before, self._then = cpu, now
        rows = [
            row(session) | {"CPU": shares.get(process.get("pid", 0), "-")}
            for session, process in zip(awake, processes, strict=True)
        ]
        states = Counter(session["state"] for session in awake)
        totals = ", ".join(f"{number} {state}" for state, number in states.items()) or "No agent is awake"
        memory = megabytes(sum(process.get("memory") or 0 for process in processes))
        listed = Table(_HEADINGS, elastic=ELASTIC, optional=_OPTIONAL).lines(
            [[r[h] for h in _HEADINGS] for r in rows]
        )
        return [f"{totals}. Memory: {memory}.", "", *listed]


@click.command()
@json_and_target
def top(target: Target, as_json: bool) -> None:
    """Watch the agents that are awake: CPU, memory and usage.

    Press q to leave. When its output is not a terminal, it prints one reading.
    """
    from ..terminal.keyboard import keyboard, signals, wait_for

    meter = _Meter()
    with target.connect() as client:
        if as_json:
            show_json(awake_sessions(client))
            return
        if not is_terminal(sys.stdout):
            meter.frame(awake_sessions(client))
            time.sleep(0.5)
            show_rows(meter.frame(awake_sessions(client)))
            return
        with signals() as signal_pipe, keyboard(raw=True, alternate_screen=True) as keys:
            while True:
                summary, *rest = meter.frame(awake_sessions(client))
                rows = [f"{summary} Press q to leave.", *rest][: terminal_size()[1] - 1]
                write("\x1b[H\x1b[?7l" + "\n".join(f"\x1b[2K{row}" for row in rows) + "\n\x1b[?7h\x1b[J")
                ready = wait_for([signal_pipe, keys], 1)
                if signal_pipe in ready and signal_pipe.take(keys) is not None:
                    return
                if keys and keys in ready and (keys.read() or "q")[0] in "qQ\x04":
                    return
