"""Where the daemon's log goes: to journald, to a terminal, or to a file that is rotated."""

import faulthandler
import logging
import os
from contextlib import suppress
from pathlib import Path

logger = logging.getLogger(__name__)

FILE_BYTES = 5 * 1024 * 1024
_OLD_FILES = 3
_STDERR = 2
_PRIORITIES = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


def escaped(line: str) -> str:
    """The line with its control characters spelt out, so that a terminal obeys none of them."""
    return line if line.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


class _LineFormatter(logging.Formatter):
    def __init__(self, *, journald: bool) -> None:
        super().__init__("%(message)s" if journald else "%(asctime)s %(levelname)s %(message)s")
        self._journald = journald

    def format(self, record: logging.LogRecord) -> str:
        # Later lines are indented, so that quoted text cannot pass for a log entry of its own.
        first, *rest = map(escaped, super().format(record).split("\n"))
        priority = f"<{_PRIORITIES.get(record.levelno, 7)}>" if self._journald else ""
        return f"\n{priority}  ".join([priority + first, *rest])


class _Rotating(logging.Handler):
    """Unlike `RotatingFileHandler`, this keeps one descriptor, so that it can be the process's stderr."""

    def __init__(self, path: Path, descriptor: int) -> None:
        super().__init__()
        self.setFormatter(_LineFormatter(journald=False))
        self._path = path
        self._descriptor = descriptor
        self._reopen()

    def _reopen(self) -> None:
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(file, self._descriptor, inheritable=self._descriptor == _STDERR)
        os.close(file)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A full disk is no reason to fail whatever was being logged.
            status = os.fstat(self._descriptor)
            if status.st_size >= FILE_BYTES:
                names = [self._path, *(Path(f"{self._path}.{n + 1}") for n in range(_OLD_FILES))]
                for number in reversed(range(_OLD_FILES)):
                    with suppress(FileNotFoundError):
                        names[number].replace(names[number + 1])
            if status.st_size >= FILE_BYTES or not status.st_nlink:
                self._reopen()
            os.write(self._descriptor, f"{self.format(record)}\n".encode())


def to_journald() -> bool:
    """Whether stderr goes to journald. JOURNAL_STREAM is inherited, so it must also match stderr itself."""
    with suppress(OSError):
        status = os.fstat(_STDERR)
        return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    return False


def begin(file: Path | None = None) -> None:
    """Log to stderr. Given a file, first redirect stderr there, so that the file gets crash output too."""
    handler: logging.Handler
    if file:
        handler = _Rotating(file, _STDERR)
    else:
        handler = logging.StreamHandler()
        handler.setFormatter(_LineFormatter(journald=to_journald()))
    # Log lines show no source file, thread or process, and looking those up is much of a line's cost.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger(__name__.partition(".")[0]).setLevel(logging.INFO)
    faulthandler.enable(_STDERR)  # The watchdog's SIGABRT then shows where the daemon hung.


def copy_to(file: Path) -> None:
    try:
        logging.root.addHandler(_Rotating(file, os.open(os.devnull, os.O_WRONLY)))
    except OSError as exc:
        logger.warning("Cannot keep the log in %s: %s.", file, exc.strerror)
