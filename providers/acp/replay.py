"""Drops the history that an agent replays when it resumes a conversation.

Replay is recognised by position, never by content: agents merge chunks, omit ids, and add text
that they never sent live. All of the transcript is dropped from the request until the reply has
come and the agent has then been quiet for a moment. Only an import keeps the messages.
"""

import math

from msgspec.structs import replace

from ...protocol import events
from ..interface import Chunk, Report, Status, ToolUpdate

QUIET_SECONDS = 0.25
LONGEST_SECONDS = 10.0


class Replay:
    def __init__(self, *, imports: bool = False) -> None:
        self.imports = imports
        self.is_empty = True
        self._tools_passed = 0
        self.deadline = math.inf
        self._latest_end = math.inf
        self._kept: dict[type, Report] = {}

    def filter(self, report: Report | None, now: float) -> list[Report]:
        """Return the reports to pass on now. A `report` of None is replay that has no translation."""
        if isinstance(report, events.Notice):
            return [report]  # ACP never replays a notice, so this notice is new.
        if isinstance(report, Status):
            self._kept[type(report)] = report
        elif self._latest_end < math.inf:
            self.deadline = min(now + QUIET_SECONDS, self._latest_end)
        self.is_empty &= not isinstance(report, Chunk | ToolUpdate)
        self._tools_passed += isinstance(report, ToolUpdate)
        if self.imports and isinstance(report, Chunk) and report.role != "thought":
            # Text after a call is a new message, although the call itself is left out.
            return [replace(report, ref=report.ref or f"after {self._tools_passed}")]
        return []

    def replied(self, now: float) -> None:
        self._latest_end = now + LONGEST_SECONDS
        self.deadline = now + QUIET_SECONDS

    def finish(self) -> list[Report]:
        """Return the latest report of each status. The earlier reports were only history."""
        return list(self._kept.values())
