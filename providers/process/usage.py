"""How much memory and CPU time agents use."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from typing import TypeAlias

import psutil

from ...protocol.events import DetachedProcess
from ...protocol.text import scrub

#: Resident bytes and CPU seconds of a leader with its descendants, and the first few descendants.
TreeUsage: TypeAlias = tuple[int, float, list[DetachedProcess]]

_LISTED = 50


def _parent(pid: int) -> int:
    # psutil would make far more system calls, and this thread must regain the GIL after each.
    file = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
    try:
        return int(os.read(file, 1024).rpartition(b")")[2].split()[1])
    finally:
        os.close(file)


def tree_usage(leaders: Collection[int]) -> dict[int, TreeUsage]:
    """Measure each leader's tree. Blocking."""
    children: dict[int, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        with suppress(OSError, IndexError):
            children[_parent(pid)].append(pid)
    totals = {}
    for leader in leaders:
        memory, cpu, pending = 0, 0.0, [leader]
        listed: list[DetachedProcess] = []
        while pending:
            pid = pending.pop()
            pending += children.pop(pid, [])
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                memory += process.memory_info().rss
                cpu += sum(process.cpu_times()[:4])
                if pid != leader and len(listed) < _LISTED:
                    listed.append(DetachedProcess(pid, scrub(process.name())))
        totals[leader] = memory, round(cpu, 2), listed
    return totals
