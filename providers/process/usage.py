"""How much memory and CPU time agents use."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TypeAlias

import psutil

from ...protocol import platform
from ...protocol.events import DetachedProcess
from ...protocol.text import scrub

#: Resident bytes and CPU seconds of a leader with its descendants, and the first few descendants.
TreeUsage: TypeAlias = tuple[int, float, list[DetachedProcess]]

_LISTED = 50


def _agent(leader: int, children: Mapping[int, list[int]]) -> list[int]:
    """The leader or, in a sandbox, bubblewrap's two processes and the first that they started."""
    pids = [leader]
    with suppress(psutil.Error, ValueError):
        while psutil.Process(pids[-1]).name() == "bwrap":
            pids.append(min(children.get(pids[-1], ()), key=lambda pid: psutil.Process(pid).create_time()))
    return pids


def tree_usage(leaders: Collection[int]) -> dict[int, TreeUsage]:
    """Measure each leader's tree. Blocking."""
    children: dict[int, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        if origin := platform.current.origin(pid):
            children[origin[0]].append(pid)
    totals = {}
    for leader in leaders:
        memory, cpu, pending = 0, 0.0, [leader]
        listed, agent = list[DetachedProcess](), _agent(leader, children)
        while pending:
            pid = pending.pop()
            pending += children.pop(pid, [])
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                memory += process.memory_info().rss
                cpu += sum(process.cpu_times()[:4])
                if pid not in agent and len(listed) < _LISTED:
                    listed.append(DetachedProcess(pid, scrub(process.name())))
        totals[leader] = memory, round(cpu, 2), listed
    return totals
