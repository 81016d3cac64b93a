"""Forks `turnkeeper` from a Python that has done the imports, which are most of a start's cost.

The fork is a process like any other, with its own environment, folder, streams and exit status. Only its
parent and its command line in /proc differ. Run as a script, this file is the Python that forks.
"""

import atexit
import ctypes
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

COMMAND = [sys.executable, "-m", "turnkeeper.daemon.entry"]
#: Python or an import reads these variables, so a fork would come too late for them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "TURNKEEPER_PLATFORM")
_ENVIRONMENT = {"LANG": "C.UTF-8"}
#: The most that a fork's arguments and environment may take.
_REQUEST_BYTES = 100_000

#: `conftest.py` turns this on, so the benchmarks and the soak test get no fork.
enabled = False


def popen(argv, *, env, **options):
    """As `subprocess.Popen`. The process is a fork whenever a fork can do all that is asked."""
    can_fork = (
        enabled
        and argv[: len(COMMAND)] == COMMAND
        and {name: value for name, value in env.items() if name.startswith(_READ_AT_START)} == _ENVIRONMENT
        and options.keys() <= {"stdin", "stdout", "stderr", "cwd", "text", "bufsize"}
    )
    return (_Fork if can_fork else subprocess.Popen)(argv, env=env, **options)


def run(argv, *, input, timeout, **options):
    """As `subprocess.run`, with text on three pipes."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with popen(argv, text=True, **pipes, **options) as process:
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(argv, process.returncode, *output)


class _Fork(subprocess.Popen):
    """Its parent is the warm Python, which sends first its pid and then its exit status."""

    def _execute_child(self, argv, _executable, _preexec, _close, _pass, cwd, env, *rest):
        pipes = rest[3:9]  # Both ends of stdin, stdout and stderr, or -1.
        streams = [own if end == -1 else end for own, end in enumerate([pipes[0], pipes[3], pipes[5]])]
        arguments = [os.fspath(word) for word in argv[len(COMMAND) :]]
        request = json.dumps([arguments, Path(cwd or ".").absolute(), env], default=os.fspath)
        ours, theirs = socket.socketpair()
        with theirs:
            warm = _warm_python("daemon" if arguments[:1] == ["serve"] else "commands")
            socket.send_fds(warm, [request.encode()], [theirs.fileno(), *streams])
        self._close_pipe_fds(*pipes)
        self._news = ours
        self.pid = self._receive()

    def _receive(self):
        number = self._news.recv(4)
        assert number, "the warm Python has died"
        return int.from_bytes(number, signed=True)

    def _has_ended(self, timeout):
        if self.returncode is None:
            (news := select.poll()).register(self._news, select.POLLIN)
            if news.poll(timeout and timeout * 1000):
                with self._news:
                    self.returncode = self._receive()
        return self.returncode is not None

    def poll(self):
        self._has_ended(0)
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_ended(timeout and max(timeout, 0)):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode


@cache
def _warm_python(kind):
    """The socket on which it takes requests. It exits when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        env = _ENVIRONMENT | {"ROOM": "x" * _REQUEST_BYTES}  # Each fork writes its environment over this.
        process = subprocess.Popen([sys.executable, "-P", __file__, kind], stdin=theirs, env=env)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _import(kind):
    """A daemon gets only the modules that it would load itself."""
    if kind == "daemon":
        importlib.import_module("turnkeeper.daemon.startup")
        importlib.import_module("turnkeeper.providers.config.presets").presets()
    else:
        commands = importlib.import_module("turnkeeper.daemon.cli.commands")
        for found in pkgutil.walk_packages(commands.__path__, f"{commands.__name__}."):
            importlib.import_module(found.name)
    gc.collect()
    gc.freeze()


def _fork_on_request():
    """Returns only in a fork, with its request and its three streams."""
    children = {}  # By pidfd: the pid, and the descriptor on which to send the exit status.
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            ready, *_ = select.select([*children, requests], [], [])[0]
            if ready in children:
                pid, news = children.pop(ready)
                _tell(news, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(news)
                os.close(ready)
                continue
            request, descriptors, *_ = socket.recv_fds(requests, _REQUEST_BYTES, 4)
            if not request:
                sys.exit()
            news, *streams = descriptors
            if not (pid := os.fork()):
                return json.loads(request), streams
            children[os.pidfd_open(pid)] = pid, news
            _tell(news, pid)
            for stream in streams:
                os.close(stream)


def _tell(news, number):
    with suppress(ConnectionError):
        os.write(news, number.to_bytes(4, signed=True))


def _replace_environment(env):
    """Also in /proc, where `doctor` reads a daemon's. That shows the memory which held the first one."""
    os.environ.clear()
    os.environ.update(env)
    # The 50th and 51st fields are that memory's bounds.
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[47:49])
    entries = b"".join(b"%s=%s\0" % entry for entry in os.environb.items())
    (ctypes.c_char * (end - start)).from_address(start).raw = entries.ljust(end - start, b"\0")


def _become_command(arguments, cwd, env, streams):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, 1024)
    # Python's own streams have already asked what kind of file they are on.
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old, lines = getattr(sys, name), number == 2 or os.isatty(number)
        new = os.fdopen(number, old.mode, 1 if lines else -1, old.encoding, old.errors, "\n", closefd=False)
        setattr(sys, name, new)
    os.chdir(cwd)
    _replace_environment(env)
    sys.argv[1:] = arguments
    signal.signal(signal.SIGINT, signal.default_int_handler)
    atexit.register(gc.freeze)  # Or the exit would copy every shared page, only to free it.
    runpy.run_module(COMMAND[-1], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After a Ctrl-C, the tests still wait for their forks.
    _import(sys.argv[1])
    request, streams = _fork_on_request()
    _become_command(*request, streams)
