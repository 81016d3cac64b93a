"""On the daemon's PYTHONPATH, this brings about a fault at one step of a change to a checkout.

The file `fault` in HOME holds the step's number, the kind of fault, and a shell line that some kinds run. The
steps are counted from the change's first note: each rename, each removal and each run of git that writes is
one. Once the fault has struck, the file is called `struck`.
"""

import json
import logging
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

_FAULT = Path(os.environ.get("HOME", "/"), "fault")
_WRITING = {"fast-import", "pack-objects", "read-tree", "checkout-index", "update-index", "update-ref"}
_steps = None


def _kill_everything():
    import psutil

    time.sleep(0.02)  # A git that has just been started gets as far as it can.
    for child in psutil.Process().children():
        if "turnkeeper.providers.holder.main" not in child.cmdline():
            child.kill()
    os.kill(os.getpid(), signal.SIGKILL)


def _is_step(event, arguments):
    if event == "subprocess.Popen":
        return not _WRITING.isdisjoint(arguments[1])
    return event == "os.rename" or (event == "os.remove" and Path(arguments[0]).is_absolute())


def _watch(event, arguments):
    global _steps
    if not _is_step(event, arguments) or not _FAULT.exists():
        return
    if _steps is None and not (event == "os.rename" and "/change-" in str(arguments[1])):
        return
    step, kind, line = json.loads(_FAULT.read_text())
    _steps = (_steps or 0) + 1
    last = event == "os.remove" and Path(arguments[0]).name.startswith("change-")
    if _steps < step and not last:
        return
    reached, _steps = _steps == step, None
    _FAULT.rename(_FAULT.with_name("struck" if reached else "outlasted"))
    if reached and kind == "kill":
        _kill_everything()
    elif reached and kind == "full disk":
        logging.raiseExceptions = False  # The log is on that disk too.
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    elif reached:
        subprocess.run(["sh", "-c", line], capture_output=True, check=False)


if "serve" in sys.orig_argv:
    sys.addaudithook(_watch)
