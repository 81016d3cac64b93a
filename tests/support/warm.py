"""Forks a daemon, a holder or a command from a Python that has done the imports, which are most of a start.

A fork is a process like any other, with its own arguments, environment, folder, limits, streams and exit
status. But its parent is that warm Python. Run as a script, this file is the warm Python.
"""

import atexit
import ctypes
import fcntl
import gc
import importlib
import json
import os
import pkgutil
import resource
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import Popen
from typing import get_args

import attrs

COMMAND = [sys.executable, "-m", "turnkeeper.daemon.entry"]
_HOLDER = [sys.executable, "-P", "-m", "turnkeeper.providers.holder.main"]
_DAEMON_ON_DEMAND = [sys.executable, "-P", *COMMAND[1:], "serve", "--detach"]
#: Python or an import reads these variables, so a fork would come too late for them.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "TURNKEEPER_PLATFORM")
_ENVIRONMENT = {"LANG": "C.UTF-8"}
#: The most that a fork's arguments and environment may take.
_ROOM = 32_000
#: The descriptor on which a forked command asks for a daemon, and a forked daemon for its holders.
_REQUESTS = 3
_LIMITS = range(16)

#: `conftest.py` turns this on, so the benchmarks and the soak test get no fork.
enabled = False


def popen(argv, *, env, **options):
    """As `subprocess.Popen`. The process is a fork whenever a fork can do all that is asked."""
    if (
        enabled
        and argv[: len(COMMAND)] == COMMAND
        and _suits_a_fork(env)
        and options.keys() <= {"stdin", "stdout", "stderr", "cwd", "text"}
    ):
        kind = "daemon" if argv[len(COMMAND) :] == ["serve"] else "commands"
        return _Fork(_warm_python(kind), _warm_python("daemon"), argv, env=env, **options)
    return Popen(argv, env=env, **options)


def _suits_a_fork(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)} == _ENVIRONMENT


def run(argv, *, input, timeout, **options):
    """As `subprocess.run`, with text on three pipes."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with popen(argv, text=True, **pipes, **options) as process:
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(argv, process.returncode, *output)


class _PopenInFork(Popen):
    requests = None

    def __new__(cls, argv, **options):
        if list(argv[: len(_HOLDER)]) == _HOLDER:
            return _Fork(cls.requests, None, argv, **options)
        if argv == _DAEMON_ON_DEMAND and _suits_a_fork(options["env"]):
            return _Fork(cls.requests, cls.requests, argv, **options)
        return Popen(argv, **options)


class _Fork(Popen):
    """The fork sends its pid, and later the warm Python sends its exit status."""

    def __init__(self, requests, its_requests, argv, **options):
        self._requests, self._its_requests = requests, its_requests
        self._new_session = options.get("start_new_session")
        super().__init__(argv, **options)

    def _execute_child(self, argv, _executable, _preexec_fn, _close_fds, pass_fds, cwd, env, *rest):
        pipes = rest[3:9]  # Both ends of stdin, stdout and stderr, or -1.
        files = {own: own if end == -1 else end for own, end in enumerate([pipes[0], pipes[3], pipes[5]])}
        files |= {number: number for number in pass_fds}
        if self._its_requests:
            files[_REQUESTS] = self._its_requests.fileno()
        request = {
            "argv": argv,
            "env": env,
            "cwd": Path(cwd or ".").absolute(),
            "numbers": list(files),
            "limits": list(map(resource.getrlimit, _LIMITS)),
            "new_session": self._new_session,
        }
        self._news, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            text = json.dumps(request, default=os.fspath)
            assert len(text) < _ROOM
            socket.send_fds(self._requests, [text.encode()], [theirs.fileno(), *files.values()])
        self._close_pipe_fds(*pipes)
        self.pid = self._receive("pid")

    def _receive(self, name):
        news = self._news.recv(100).decode()
        assert news.startswith(name), f"the fork failed: {news or 'the warm Python has died'}"
        return int(news.removeprefix(name))

    def _has_ended(self, timeout):
        if self.returncode is None:
            (news := select.poll()).register(self._news, select.POLLIN)
            if news.poll(timeout and timeout * 1000):
                with self._news:
                    self.returncode = self._receive("status")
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
        room = " " * _ROOM  # Each fork writes its own arguments and environment over these.
        argv = [sys.executable, "-P", __file__, kind, room]
        process = Popen(argv, stdin=theirs, env=_ENVIRONMENT | {"ROOM": room})

    @atexit.register
    def end():
        with ours:
            ours.shutdown(socket.SHUT_RDWR)
        process.wait()

    return ours


def _import(kind):
    gc.disable()
    if kind == "daemon":
        for name in ("turnkeeper.daemon.startup", "turnkeeper.daemon.server.acp.connection", "wcmatch.glob"):
            importlib.import_module(name)
        importlib.import_module("turnkeeper.providers.config.presets").presets()
        runpy.run_module(_HOLDER[-1])  # Unless it is `__main__`, this only does its imports.
        _generate_converters()
    else:
        commands = importlib.import_module("turnkeeper.daemon.cli.commands")
        for found in pkgutil.walk_packages(commands.__path__, f"{commands.__name__}."):
            importlib.import_module(found.name)
    gc.collect()
    gc.freeze()
    gc.enable()


def _generate_converters():
    """cattrs compiles a class's converters when they are first used, which each fork would do again."""
    from turnkeeper.daemon.jobs.values import JobMemory
    from turnkeeper.daemon.sessions.actor import snapshot
    from turnkeeper.daemon.sessions.core.state import Profile, State
    from turnkeeper.protocol import convert, events, methods
    from turnkeeper.providers.holder import messages
    from turnkeeper.providers.interface import Order, Report

    for converter, classes in [
        (convert._strict, methods.METHODS.values()),
        (convert._lenient, [*get_args(events.Body), methods.Session, methods.SessionCreate, JobMemory]),
        (snapshot._converter, [State, Profile, *snapshot._KINDS.values()]),
        (messages._converter, get_args(Order | Report | messages._AsJson)),
    ]:
        for cls in filter(attrs.has, classes):
            converter.get_structure_hook(cls)
            converter.get_unstructure_hook(cls)


def _fork_on_request():
    """Returns only in a fork, with its request and the descriptors that came with that."""
    children = {}  # By pidfd: the pid, and the descriptor on which to send the exit status.
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            ready, *_ = select.select([*children, requests], [], [])[0]
            if ready in children:
                pid, news = children.pop(ready)
                _tell(news, "status", os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(news)
                os.close(ready)
                continue
            request, descriptors, *_ = socket.recv_fds(requests, _ROOM, 16)
            if not request:
                sys.exit()
            news, *files = descriptors
            if not (pid := os.fork()):
                return json.loads(request), files, news
            children[os.pidfd_open(pid)] = pid, news
            for file in files:
                os.close(file)


def _tell(news, name, number):
    with suppress(ConnectionError):
        os.write(news, f"{name} {number}".encode())


def _take_files(numbers, files):
    """Give each file its number, and close every other descriptor."""
    above = max(*numbers, *files) + 1
    copies = [fcntl.fcntl(file, fcntl.F_DUPFD, above) for file in files]
    for number, copy in zip(numbers, copies, strict=True):
        os.dup2(copy, number)
    for number in set(map(int, os.listdir("/proc/self/fd"))).difference(numbers):  # noqa: PTH208
        with suppress(OSError):  # One of them was the listing's own.
            os.close(number)
    # Python's own streams have already asked what kind of file they are on.
    for number, name in enumerate(["stdin", "stdout", "stderr"]):
        old, lines = getattr(sys, name), number == 2 or os.isatty(number)
        new = os.fdopen(number, old.mode, 1 if lines else -1, old.encoding, old.errors, "\n", closefd=False)
        setattr(sys, name, new)


def _show_in_proc(argv, env):
    """/proc shows the memory that held a process's first arguments and environment."""
    fields = Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    bounds = list(map(int, fields[45:49]))  # The 48th to the 51st.
    for words, start, end in (argv, *bounds[:2]), (map("=".join, env.items()), *bounds[2:]):
        text = b"\0".join(map(os.fsencode, words))
        (ctypes.c_char * (end - start)).from_address(start).raw = text.ljust(end - start, b"\0")


def _become(request, files, news):
    """Run the request's module. The pid is sent only once the fork looks as it would after an `exec`."""
    argv, env, numbers = request["argv"], request["env"], request["numbers"]
    if request["new_session"]:
        os.setsid()
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(env)
    _show_in_proc(argv, env)
    for limit, values in zip(_LIMITS, request["limits"], strict=True):
        resource.setrlimit(limit, values)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _tell(news, "pid", os.getpid())
    _take_files(numbers, files)
    module, *sys.argv[1:] = argv[argv.index("-m") + 1 :]
    if module == COMMAND[-1]:
        os.set_inheritable(_REQUESTS, False)
        subprocess.Popen, _PopenInFork.requests = _PopenInFork, socket.socket(fileno=_REQUESTS)
    atexit.register(gc.freeze)  # Or the exit would copy every shared page, only to free it.
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After a Ctrl-C, the tests still wait for their forks.
    _import(sys.argv[1])
    _become(*_fork_on_request())
