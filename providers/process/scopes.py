"""systemd's scopes. Under the service, a holder and each of its agents get one of their own.

All that is in the service ends with the daemon. And when memory runs short, systemd-oomd kills a whole scope.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product

import trio

#: How `systemd-run` finds the user's manager.
_BUS_VARIABLES = ("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
#: A systemd that refuses one of these is too old to need it. Without the first, a `$` in an argument would be
#: expanded. Without the second, the kernel's kill of one process would end its whole scope.
_NEWER_OPTIONS = ("--expand-environment=no", "--property=OOMPolicy=continue")


async def scope_command() -> list[str]:
    """The command that runs its further arguments in a new scope. Empty if no scope can be made."""
    if not (program := shutil.which("systemd-run")):
        return []
    # At a logout or shutdown, `Before` lets the daemon stop first, and end its turns in order.
    plain = [program, "--user", "--scope", "--quiet", "--collect", "--property=Before=turnkeeper.service"]
    with trio.move_on_after(5):
        for options in product(*([option, ""] for option in _NEWER_OPTIONS)):
            with suppress(subprocess.CalledProcessError):
                command = [*plain, *filter(None, options)]
                await trio.run_process([*command, "/bin/sh", "-c", ":"], stderr=subprocess.DEVNULL)
                return command
    return []


def _with(names: Sequence[str], values: Mapping[str, str]) -> list[str]:
    return [
        "/usr/bin/env",
        *(f"-u{name}" for name in names),
        *(f"{n}={values[n]}" for n in names if n in values),
    ]


class Scopes:
    def __init__(self, command: Sequence[str], run: str) -> None:
        self._command, self._run = command, run
        self._enter = _with(_BUS_VARIABLES, os.environ)

    def prefix(self, tree: str, env: Mapping[str, str]) -> list[str]:
        """Runs a program in the tree's scope, with exactly `env`, which need not lead to the manager."""
        unit = f"--unit=turnkeeper-agent-{tree.replace(':', '-')}-{self._run}"
        leave = _with([*_BUS_VARIABLES, "INVOCATION_ID"], env)
        return [*self._enter, *self._command, unit, "--description=An agent of Turnkeeper", *leave]
