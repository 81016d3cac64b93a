"""Keeps a turn's `Finished` behind the agent's answers to its steering requests."""

from ..interface import Finished, Output, Steered


class AwaitedAnswers:
    def __init__(self) -> None:
        self.refs: list[str] = []
        self.held: Finished | None = None

    def answer(self, report: Steered) -> list[Output]:
        if report.ref not in self.refs:
            return []
        self.refs.remove(report.ref)
        return [report, *(self.finish(self.held) if self.held else [])]

    def finish(self, report: Finished) -> list[Output]:
        self.held = report if self.refs else None
        return [] if self.refs else [report]
