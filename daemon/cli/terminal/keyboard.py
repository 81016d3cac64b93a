"""Reads keys, and the signals that some keys send, while a command runs."""

import codecs
import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from .text import write

_STDIN, _STDOUT = 0, 1
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def in_foreground(descriptor: int) -> bool:
    """Whether this job may use the terminal. A background job is stopped if it reads or configures it."""
    with suppress(OSError):
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    return os.isatty(descriptor)


class Keyboard:
    def __init__(self, descriptor: int, *, raw: bool = False, alternate_screen: bool = False) -> None:
        self._descriptor = descriptor
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
        self._saved = termios.tcgetattr(descriptor) if raw else None
        # 2004 is bracketed paste, which marks a paste so that its newlines do not count as Enter.
        self._mode = "\x1b[?1049" if alternate_screen else "\x1b[?2004"
        self.is_terminal = os.isatty(descriptor)

    def fileno(self) -> int:
        return self._descriptor

    def read(self) -> str | None:
        """Read what has been typed. Returns None at the end of input."""
        with suppress(OSError):
            if data := os.read(self._descriptor, 65536):
                return self._decode(data)
        return None

    def discard_typing(self) -> None:
        with suppress(termios.error):
            termios.tcflush(self._descriptor, termios.TCIFLUSH)

    def set_mode(self) -> None:
        if self._saved:
            with suppress(termios.error, OSError):
                tty.setcbreak(self._descriptor, termios.TCSANOW)
                write(f"{self._mode}h")

    def restore_mode(self) -> None:
        if self._saved:
            with suppress(termios.error, OSError):  # The terminal may have gone.
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._saved)
                write(f"{self._mode}l")


@contextmanager
def keyboard(*, raw: bool, piped: bool = False, alternate_screen: bool = False) -> Iterator[Keyboard | None]:
    """Open the terminal for input: by key if `raw`, else by line. With `piped`, any stdin will do."""
    with ExitStack() as stack:
        descriptor = _STDIN
        if raw and not piped and not os.isatty(_STDIN):
            # stdin carried the prompt, and the person is at the terminal that shows the answer.
            with suppress(OSError):
                descriptor = os.open(os.ttyname(_STDOUT), os.O_RDONLY | os.O_NOCTTY)
                stack.callback(os.close, descriptor)
        if not in_foreground(descriptor):
            yield Keyboard(_STDIN) if piped and sys.stdin and not os.isatty(_STDIN) else None
            return
        keys = Keyboard(descriptor, raw=raw, alternate_screen=alternate_screen)
        stack.callback(keys.restore_mode)
        keys.set_mode()
        yield keys


class Signals:
    def __init__(self, reader: int) -> None:
        self._reader = reader

    def fileno(self) -> int:
        return self._reader

    def take(self, keys: Keyboard | None) -> int | None:
        """Read the next signal, and return it if it asks the command to stop. Ctrl-Z is handled here."""
        (number,) = os.read(self._reader, 1)
        if number == signal.SIGTSTP:
            if keys:
                keys.restore_mode()
            handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, handler)
            if keys:
                keys.set_mode()
        return number if number in _STOP_SIGNALS else None


@contextmanager
def signals() -> Iterator[Signals]:
    """Deliver signals as bytes on a pipe, so that Ctrl-C cannot raise in the middle of a frame."""
    reader, writer = os.pipe()
    handled = (
        n for n in (*_STOP_SIGNALS, signal.SIGTSTP, signal.SIGWINCH) if signal.getsignal(n) != signal.SIG_IGN
    )
    previous = {n: signal.signal(n, lambda number, _: os.write(writer, bytes([number]))) for n in handled}
    try:
        yield Signals(reader)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        os.close(reader)
        os.close(writer)


def wait_for(sources: Sequence[Any], seconds: float) -> list[Any]:
    """Wait up to `seconds` for input, and return the readable sources. A source that is None is skipped."""
    return select.select([source for source in sources if source], [], [], max(0, seconds))[0]
