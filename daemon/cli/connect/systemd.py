"""Talks to the user's systemd."""

import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from ....protocol.home import Home

SERVICE, SOCKET = "turnkeeper.service", "turnkeeper.socket"


def unit_folder() -> Path:
    import platformdirs

    return platformdirs.user_config_path("systemd") / "user"


def home_line(home: Home) -> str:
    """The unit's line that names its daemon's home. systemd ignores keys that start with `X-`."""
    return f"X-TurnkeeperState={quote(os.fsencode(home.state_folder.resolve()))}"


def installed_for(home: Home) -> bool:
    with suppress(OSError):
        return home_line(home) in (unit_folder() / SERVICE).read_text("utf-8", "replace").splitlines()
    return False


def manages(home: Home) -> bool:
    """Whether the service is installed for this home, and there is a systemd to run it."""
    return installed_for(home) and show(SERVICE, "LoadState") == "loaded"


def runs(home: Home, pid: int) -> bool:
    """Whether this pid is the main process of this home's service."""
    return installed_for(home) and show(SERVICE, "MainPID") == str(pid)


def start() -> None:
    """Returns when the service is ready, or has failed."""
    if (unit_folder() / SOCKET).exists() and show(SOCKET, "ActiveState") != "active":
        systemctl("stop", SERVICE)  # systemd refuses the socket unit until the last daemon has gone.
        systemctl("start", SOCKET)
    systemctl("reset-failed", SERVICE)
    systemctl("start", SERVICE)


def show(unit: str, name: str) -> str:
    return systemctl("show", "--value", f"--property={name}", unit).stdout.strip()


def environment() -> dict[str, str]:
    """The variables that the user's systemd gives every service."""
    lines = re.findall(r"^(\w+)=(.*)$", systemctl("show-environment").stdout, re.MULTILINE)
    # A value that is not a plain word is shown as $'...'.
    return {name: value[2:-1] if value.startswith("$'") else value for name, value in lines}


def systemctl(*arguments: str) -> "subprocess.CompletedProcess[str]":
    argv = ["systemctl", "--user", "--no-pager", *arguments]
    # cron leaves this unset, though the user's systemd may well be running.
    env = {"XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}", **os.environ}
    try:
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace"
        )
    except OSError as exc:
        return subprocess.CompletedProcess(argv, 127, "", f"Cannot run systemctl: {exc.strerror}.")
