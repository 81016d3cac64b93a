"""Bubblewrap's command line, and finding out whether it works on this machine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...protocol.text import clip
from ..confinement import Mount

# There is no --die-with-parent, which fires when the thread that spawned it retires, and no --new-session:
# whoever spawns it makes a new POSIX session, and kills the whole tree.
# From a namespace of its own making, a command could remove a mount point, such as a worktree's `.git`.
_ISOLATION = ("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL")
_KERNEL = ("--proc", "/proc", "--dev", "/dev")
_APPARMOR = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_PROBE_SECONDS = 10


class Unavailable(Exception):
    """The sandbox cannot be made. The message has the cause and the fix."""


def _options(mounts: Sequence[Mount]) -> Iterator[str]:
    hidden = []
    for mount in mounts:
        match mount.kind:
            case "read" | "write":
                yield from ("--ro-bind" if mount.kind == "read" else "--bind", mount.source, mount.path)
            case "link":
                yield from ("--symlink", mount.source, mount.path)
            case "hide" if mount.source == os.devnull:
                yield from ("--ro-bind", os.devnull, mount.path)
            case "hide":
                yield from ("--tmpfs", mount.path)
                hidden.append(mount.path)
    # Otherwise a write to a place that the sandbox lacks would seem to succeed.
    for path in (*hidden, "/"):
        yield from ("--remount-ro", path)


def command_line(program: str, mounts: Sequence[Mount], cwd: str) -> list[str]:
    sockets = ("--tmpfs", "/sandbox/run")
    return [program, *_ISOLATION, *_KERNEL, *sockets, *_options(mounts), "--chdir", cwd, "--"]


def files_only(program: str, mounts: Sequence[Mount], unlisted: str) -> list[str]:
    """For a trusted program, which only has to be kept from files. It cannot list the folder `unlisted`."""
    isolation = "--unshare-user", "--cap-drop", "ALL", "--dev", "/dev", "--dir", unlisted
    *mounting, read_only, root = _options(mounts)
    return [program, *isolation, *mounting, "--chmod", "0111", unlisted, read_only, root, "--"]


def find(path: str | None = None) -> str:
    """It is looked for on the daemon's own PATH, never on a session's."""
    if sys.platform != "linux":
        raise Unavailable("The sandbox needs Linux. Run Turnkeeper in a Linux virtual machine to use it.")
    path = ":".join(filter(os.path.isabs, (path or os.environ.get("PATH", os.defpath)).split(":")))
    if not (program := shutil.which("bwrap", path=path)):
        fix = "Install it: `sudo apt install bubblewrap`, or your system's equivalent"
        raise Unavailable(f"The sandbox needs bubblewrap, and `bwrap` is not on the daemon's PATH. {fix}.")
    return os.path.realpath(program)


def probe(path: str | None = None) -> str:
    """Run bubblewrap once, since only that shows whether the kernel allows it. Returns its path. Blocks."""
    program = find(path)
    argv = [program, *_ISOLATION, "--ro-bind", "/", "/", *_KERNEL, "--", "/bin/sh", "-c", "echo $$"]
    try:
        done = subprocess.run(
            argv, env={}, input=b"", capture_output=True, timeout=_PROBE_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as exc:
        raise Unavailable(f"The sandbox cannot be made, as {program} does not run: {exc}.") from None
    if (
        done.returncode or done.stdout.strip() != b"2"
    ):  # The first process of a new namespace is bubblewrap's.
        said = clip(done.stderr.decode(errors="replace").strip(), 300) or "it isolates nothing"
        raise Unavailable(f"The sandbox cannot be made, as bubblewrap fails here ({said}). {_fix(said)}")
    return program


def _fix(said: str) -> str:
    if "Unknown option" in said:
        return "Upgrade it to 0.8 or later."
    with suppress(OSError):
        if _APPARMOR.read_text().strip() == "1":
            profile = "/usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
            return (
                "AppArmor forbids it until its profile is loaded: `sudo apt install apparmor-profiles && "
                f"sudo cp {profile} /etc/apparmor.d/ && sudo systemctl reload apparmor`."
            )
    return (
        "It needs user namespaces. Check that `sysctl user.max_user_namespaces` is above 0; "
        "in a container, the runtime must allow them too."
    )
