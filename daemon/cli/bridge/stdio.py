"""The editor's side of the bridge: one message a line, each way."""

import json
import os
import queue
import re
import select
import threading
from collections.abc import Iterator

from ....protocol import jsonrpc
from ....protocol.limits import CLIENT_MESSAGE_BYTES
from .relay import too_large

_LEADING_ID = re.compile(
    rb'\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,\s*)*"id"\s*:\s*(0|[1-9]\d{0,17}|"[\w-]*")\s*,'
)


class Stdio:
    """A thread reads stdin, so that an editor which writes without reading cannot deadlock the bridge."""

    def __init__(self) -> None:
        self.ended = False
        self._lines = queue.SimpleQueue[str | jsonrpc.Failure]()
        self._wakeup_reader, self._wakeup_writer = os.pipe()
        self._unwritten = bytearray()
        threading.Thread(target=self._read, daemon=True).start()

    def fileno(self) -> int:
        """A descriptor that is readable when a line has arrived or stdin has ended."""
        return self._wakeup_reader

    def take(self) -> Iterator[str]:
        """Yield the lines that have arrived. A line that was too long to keep is refused here instead."""
        wakeups = os.read(self._wakeup_reader, 1024)
        self.ended = not wakeups
        for _ in wakeups:
            if isinstance(line := self._lines.get(), str):
                yield line
            else:
                self.write(jsonrpc.encode(line))

    def _read(self) -> None:
        try:
            # Not `sys.stdin`, whose lock this thread would hold as the interpreter exits.
            with open(0, "rb", closefd=False) as stdin:
                while line := stdin.readline(CLIENT_MESSAGE_BYTES):
                    if len(line) == CLIENT_MESSAGE_BYTES:
                        found = _LEADING_ID.match(line[:1024])
                        self._post(too_large(json.loads(found[1]) if found else None))
                        while line and not line.endswith(b"\n"):
                            line = stdin.readline(CLIENT_MESSAGE_BYTES)
                    elif (text := line.decode("utf-8-sig", "replace")).strip():
                        self._post(text)
        finally:
            os.close(self._wakeup_writer)

    def _post(self, line: str | jsonrpc.Failure) -> None:
        self._lines.put(line)
        os.write(self._wakeup_writer, b".")

    def write(self, message: str) -> None:
        self._unwritten += message.encode() + b"\n"

    def flush(self) -> None:
        """Block on a slow editor, which slows the daemon. Raises `BrokenPipeError` if the editor left."""
        while self._unwritten:
            try:
                del self._unwritten[: os.write(1, self._unwritten)]
            except BlockingIOError:
                select.select([], [1], [])
