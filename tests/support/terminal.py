"""Runs a command on a pseudo-terminal, and reads its screen through a terminal emulator."""

import os
import re
import select
import subprocess
import termios
from contextlib import suppress

import pyte

from . import warm
from .daemon import COMMAND, PATIENCE, prompt, until


def run_arguments(project, *script):
    return "run", "--provider", "scripted", "--cwd", str(project.path), prompt(*script)[0]["text"]


def launch(daemon, *argv):
    """With pipes, for a test that acts while the command runs."""
    pipe = subprocess.PIPE
    return warm.popen([*COMMAND, *argv], env=daemon.env, text=True, stdin=pipe, stdout=pipe, stderr=pipe)


def read_until(stream, text):
    lines = []
    while not lines or text not in lines[-1]:
        lines.append(stream.readline())
        assert lines[-1], lines
    return "".join(lines)


class Terminal:
    def __init__(self, daemon, *argv, env=None, columns=80, **streams):
        self.screen = pyte.Screen(columns, 60)
        self.stream, self.bytes = pyte.ByteStream(self.screen), b""
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (60, columns))
        self.settings = termios.tcgetattr(self.slave)
        # The first terminal that a session's leader opens becomes its own, so that Ctrl-C is a signal.
        adopt = ["/bin/sh", "-c", ': <"$0"; exec "$@"', os.ttyname(self.slave)]
        self.process = subprocess.Popen(
            [*adopt, *COMMAND, *argv],
            env=daemon.env | {"TERM": "xterm"} | (env or {}),
            start_new_session=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave) | streams,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()
        self.hang_up()

    def hang_up(self):
        for descriptor in filter(None, (self.master, self.slave)):
            os.close(descriptor)
        self.master = self.slave = None

    @property
    def text(self):
        while select.select([self.master], [], [], 0)[0]:
            self.bytes += (data := os.read(self.master, 65536))
            self.stream.feed(data)
        if self.screen.dirty:
            self.screen.dirty.clear()
            self._text = "\n".join(row.rstrip() for row in self.screen.display).rstrip()
        return self._text

    def expect(self, pattern):
        with suppress(AssertionError):
            return until(lambda: re.search(pattern, self.text, re.MULTILINE))
        raise AssertionError(f"{pattern!r} never appeared in:\n{self.text}")

    def type(self, keys):
        os.write(self.master, keys.encode())

    def cell(self, text):
        """The first character of this text, with its colours."""
        rows = self.text.split("\n")
        return next(self.screen.buffer[y][row.index(text)] for y, row in enumerate(rows) if text in row)

    def wait(self):
        until(lambda: (self.text, self.process.poll())[1] is not None)
        assert termios.tcgetattr(self.slave) == self.settings, "the terminal was not put back"
        assert "Traceback" not in self.text and "hit a bug" not in self.text, self.text
        return self.process.wait(PATIENCE)
