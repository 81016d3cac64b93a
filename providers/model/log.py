"""A conversation on disk: JSON Lines, only ever appended to.

The first line names the format. An unreadable line, such as a crash leaves, stays in the file and is
skipped, and the next record starts on a line of its own.
"""

import fcntl
import os
from pathlib import Path
from typing import Any, TypeAlias

from attrs import frozen

from ...protocol import platform, text
from ...protocol.convert import make_converter, tag_union
from ...protocol.limits import JSON_DEPTH
from .history import Assistant, Content, Item, Part, Result

FORMAT = 1


@frozen
class Dispatch:
    """Records that a call is about to run, and is synced first. An approval is stored nowhere else."""

    call: str
    digest: str
    attempt: int
    #: None for a call that needed no approval.
    approval: str | None


@frozen
class Restart:
    """Replaces all the history before this record."""

    history: tuple[Item, ...]


Record: TypeAlias = Item | Dispatch | Restart

_converter = make_converter()
for _union in (Content, Part, Item, Record):
    tag_union(_converter, _union)


class Unloadable(Exception):
    """The conversation cannot be opened now. A later attempt may work."""


class Gone(Unloadable):
    """The conversation's file is missing, or is not a history."""


class Log:
    def __init__(self, path: Path, *, create: bool) -> None:
        self.name = path.stem
        self.history: list[Item] = []
        #: The calls that were dispatched, or that may have been.
        self.started: set[str] = set()
        #: Every call id in the file, for `repair.admit`.
        self.taken: dict[str, int] = {}
        #: Whether the model has ever been shown the placeholder in place of a key.
        self.redacted = False
        self._torn = False
        flags = os.O_RDWR | os.O_APPEND | (os.O_CREAT | os.O_EXCL if create else 0)
        try:
            self._fd = os.open(path, flags, 0o600)
        except OSError as exc:
            error = Gone if isinstance(exc, FileNotFoundError) else Unloadable
            raise error(f"Cannot open the conversation at {path}: {exc.strerror}.") from None
        try:
            fcntl.flock(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if create:
                self._write({"turnkeeperHistory": FORMAT}, sync=True)
                with platform.opened(path.parent) as folder:
                    platform.sync(folder)
            else:
                self._load()
        except BaseException as exc:
            self.close()
            if isinstance(exc, BlockingIOError):
                raise Unloadable("The conversation is already open in another process.") from None
            raise

    def close(self) -> None:
        os.close(self._fd)

    def _load(self) -> None:
        with os.fdopen(self._fd, "rb", closefd=False) as file:
            first = file.readline()
            match _parse(first):
                case {"turnkeeperHistory": int(version)} if version > FORMAT:
                    raise Unloadable(f"The conversation has format {version}, from a newer Turnkeeper.")
                case {"turnkeeperHistory": int()}:
                    self._torn = not first.endswith(b"\n")
                case _:
                    raise Gone("The conversation's file is not a history that Turnkeeper wrote.")
            latest_calls: list[str] = []
            for line in file:
                self._torn = not line.endswith(b"\n")
                if not line.strip():
                    continue
                try:
                    record: Record = _converter.structure(_parse(line), Record)  # type: ignore[arg-type]
                except Exception:
                    # This unreadable line may be a `Dispatch`. Count the last reply's calls as started, so
                    # that none runs twice.
                    self.started.update(latest_calls)
                    continue
                if isinstance(record, Assistant):
                    latest_calls = [call.id for call in record.calls]
                self._apply(record)

    def _apply(self, record: Record) -> None:
        if isinstance(record, Dispatch):
            self.started.add(record.call)
        elif isinstance(record, Restart):
            self.history = list(record.history)
        else:
            self.history.append(record)
            if isinstance(record, Assistant):
                for call in record.calls:
                    self.taken.setdefault(call.id, 0)
            elif isinstance(record, Result) and record.redacted:
                self.redacted = True

    def append(self, record: Record) -> None:
        """Write a record, then apply it. If the write raises OSError, the record is not applied."""
        self._write(_converter.unstructure(record, Record), sync=isinstance(record, Dispatch))
        self._apply(record)

    def sync(self) -> None:
        platform.sync(self._fd)

    def _write(self, fields: object, *, sync: bool) -> None:
        data = memoryview(b"\n" * self._torn + text.dumps(fields).encode() + b"\n")
        self._torn = True
        while data:
            data = data[os.write(self._fd, data) :]
        self._torn = False
        if sync:
            self.sync()


def _parse(line: bytes) -> Any:
    try:
        return text.loads(line.decode("utf-8-sig"), 2 * JSON_DEPTH)
    except ValueError:
        return None
