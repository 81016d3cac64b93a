"""Gives a new process its rlimit mark and its OOM score, before its program runs.

An rlimit mark is a huge soft limit on file locks. Linux has not enforced that limit since 2.4, so the mark
changes nothing, and programs have no reason to overwrite it.

Both values are inherited, so a child that is forked before they are set would have neither. `preexec_fn` is
unsafe beside threads, a shell would edit the environment, and a Python takes 20 ms to start. So util-linux's
`prlimit` and `choom` go ahead of the program. Each sets one value and executes the rest of its command line,
which keeps the pid, the arguments, the environment and the signals.
"""

import os
import re
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path

from .portable import opened

#: How much of a program Linux reads to learn its format, and how many `#!` lines in a row it follows.
_HEADER_BYTES, _INTERPRETERS = 256, 4
_ELF_MACHINE = slice(18, 20)
_RLIMIT_LOCKS = 10  # The `resource` module has no name for it.


@cache
def _oom_score() -> int:
    """A score that makes the OOM killer choose one agent rather than the daemon, which all agents need."""
    return min(1000, max(0, int(Path("/proc/self/oom_score_adj").read_bytes())) + 500)


def _prefix(mark: int) -> list[str]:
    return [_find("prlimit"), f"--locks={mark}:", "--", _find("choom"), "-n", str(_oom_score()), "--"]


@cache
def _find(tool: str) -> str:
    import shutil  # Late imports keep the commands quick to start.

    return shutil.which(tool, path=os.defpath) or shutil.which(tool) or tool


@cache
def _prefix_works() -> bool:
    import logging
    import subprocess

    try:
        subprocess.run([*_prefix(0), "/bin/sh", "-c", ""], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as exc:
        message = "Agents are marked only after they start, as `prlimit` or `choom` failed: %s"
        logging.getLogger(__name__).warning(message, exc)
        return False
    return True


def _header(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file() and os.access(path, os.X_OK):
            with path.open("rb") as file:
                return file.read(_HEADER_BYTES)
    return b""


def _is_native(program: str, cwd: str) -> bool:
    """Whether the program is a binary for this machine, or a script whose `#!` line leads to one."""
    header, own = _header(Path(program)), _header(Path("/proc/self/exe"))
    for _ in range(_INTERPRETERS):
        if line := re.match(rb"#![ \t]*([^ \t\n\0]+)", header):
            header = _header(Path(cwd, os.fsdecode(line[1])))
    return header.startswith(b"\x7fELF") and header[_ELF_MACHINE] == own[_ELF_MACHINE]


def marking_prefix(mark: int, program: str, cwd: str) -> list[str]:
    """A program that is not native gets no prefix.

    It will almost surely fail to start, and the spawn should raise the kernel's own error. `choom` would
    hand such a file to the shell.
    """
    return _prefix(mark) if _is_native(program, cwd) and _prefix_works() else []


def mark_running(pid: int, mark: int) -> None:
    with suppress(OSError, ValueError):
        resource.prlimit(pid, _RLIMIT_LOCKS, (mark, resource.prlimit(pid, _RLIMIT_LOCKS)[1]))
    with suppress(OSError), opened(f"/proc/{pid}/oom_score_adj", os.O_WRONLY) as file:
        os.write(file, b"%d" % _oom_score())


def read_mark(pid: int) -> int:
    with suppress(OSError):
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    return -1


def drop_own_mark() -> None:
    _, hard_limit = resource.getrlimit(_RLIMIT_LOCKS)
    resource.setrlimit(_RLIMIT_LOCKS, (hard_limit, hard_limit))
