"""The part of `doctor` that checks git, which worktrees need."""

import re
import shutil
import subprocess

from .finding import Finding

#: Landing merges with `git merge-tree --write-tree`, which came with this version.
_OLDEST = (2, 38)
_INSTALL = "Install git {}.{} or later.".format(*_OLDEST)
_SECONDS = 10


def examine_git(path: str) -> Finding:
    """`path` is the daemon's PATH."""
    if not (program := shutil.which("git", path=path)):
        return Finding("note", "git", "Not installed, so no session can have a worktree.", _INSTALL)
    try:
        said = subprocess.check_output([program, "--version"], stderr=subprocess.DEVNULL, timeout=_SECONDS)
    except (OSError, subprocess.SubprocessError) as exc:
        return Finding("problem", "git", f"{program} does not run: {exc}", _INSTALL)
    if not (version := re.search(r"(\d+)\.(\d+)\S*", said.decode(errors="replace"))):
        return Finding("note", "git", f"{program} does not say which version it is.", _INSTALL)
    if (int(version[1]), int(version[2])) < _OLDEST:
        return Finding(
            "problem", "git", f"{program} is version {version[0]}, too old to land work.", _INSTALL
        )
    return Finding("ok", "git", f"{program}, version {version[0]}")
