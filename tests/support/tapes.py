"""Transcripts of a translator talking to a real agent, as `tests/real/record.py` makes them.

A tape is JSON lines. The first has the `opening`; each of the others has an `order` that the translator
was given, a message that it `heard`, or one that it `wrote`.
"""

import itertools
import json
from pathlib import Path
from unittest import mock
from uuid import UUID

from turnkeeper.protocol.version import VERSION
from turnkeeper.providers import interface
from turnkeeper.providers.acp.translator import AcpTranslator
from turnkeeper.providers.claude import translator as claude
from turnkeeper.providers.codex.translator import CodexTranslator

FOLDER = Path(__file__).parents[1] / "providers" / "tapes"


class Player:
    """A translator whose ids can be foretold, and all that it has reported and written."""

    def __init__(self, name, opening):
        self._uuids = (UUID(int=number, version=4) for number in itertools.count(1))
        kind = {"claude": claude.ClaudeTranslator, "codex": CodexTranslator}.get(name, AcpTranslator)
        self.reports, self.written = [], []
        with self._foretold():
            self.translator = kind(opening, f"{name} login")

    def _foretold(self):
        return mock.patch.object(claude, "uuid4", self._uuids.__next__)

    def _take(self, outputs):
        self.reports += (output for output in outputs if not isinstance(output, interface.Write))
        lines = (output.line for output in outputs if isinstance(output, interface.Write))
        self.written += (
            json.loads(line.replace(f'"version":"{VERSION}"', '"version":"0"')) for line in lines
        )
        return outputs

    def start(self):
        return self._take(self.translator.start())

    def obey(self, order):
        with self._foretold():
            return self._take(self.translator.obey(order))

    def hear(self, message):
        return self._take(self.translator.hear(json.dumps(message), 0))

    def of(self, cls):
        return [report for report in self.reports if isinstance(report, cls)]

    def said(self, role="agent"):
        return "".join(chunk.content["text"] for chunk in self.of(interface.Chunk) if chunk.role == role)

    def play(self, rows):
        for row in rows:
            if "heard" in row:
                self.hear(row["heard"])
            elif "order" in row:
                self.obey(getattr(interface, row["order"])(**row["fields"]))
        return self


def load(tape):
    return [json.loads(line) for line in (FOLDER / f"{tape}.jsonl").read_text("utf-8").splitlines()]


def play(tape, rows=None):
    """Play a tape, or these rows in its place."""
    first, *rest = rows or load(tape)
    player = Player(tape.rpartition("-")[0], interface.Opening(**first["opening"]))
    player.start()
    return player.play(rest)


def opened(tape):
    """Play a tape as far as its first order, and forget what was reported and written."""
    player = play(tape, list(itertools.takewhile(lambda row: "order" not in row, load(tape))))
    player.reports, player.written = [], []
    return player


def names(*agents):
    found = sorted(path.stem for path in FOLDER.glob("*.jsonl"))
    return [tape for tape in found if tape.rpartition("-")[0] in agents or not agents]
