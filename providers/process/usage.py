"""How much memory and CPU time agents use."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import psutil

from ...protocol import platform
from ...protocol.events import DetachedProcess
from ...protocol.text import scrub

#: Resident bytes and CPU seconds of a leader with its descendants, and the first few that are no part of it.
TreeUsage: TypeAlias = tuple[int, float, list[DetachedProcess]]

_LISTED = 50
#: More pids than any system has. They wrap around, so they are compared by their distance from the leader.
_PIDS = 2**32


def tree_usage(leaders: Mapping[int, int]) -> dict[int, TreeUsage]:
    """Measure each leader's tree. Each comes with the last pid that is a part of the agent. Blocking."""
    children: dict[int, list[int]] = defaultdict(list)
    for pid in psutil.pids():
        if origin := platform.current.origin(pid):
            children[origin[0]].append(pid)
    totals = {}
    for leader, last_part in leaders.items():
        memory, cpu, pending = 0, 0.0, [leader]
        listed = list[DetachedProcess]()
        while pending:
            pid = pending.pop()
            pending += children.pop(pid, [])
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                memory += process.memory_info().rss
                cpu += sum(process.cpu_times()[:4])
                if (pid - leader) % _PIDS > (last_part - leader) % _PIDS and len(listed) < _LISTED:
                    listed.append(DetachedProcess(pid, scrub(process.name())))
        totals[leader] = memory, round(cpu, 2), listed
    return totals
