"""Times the making of a worktree's Python environment, over parents with more and more packages."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from turnkeeper.daemon.changes.settings import Setup
from turnkeeper.daemon.changes.tree_command import in_tree
from turnkeeper.daemon.git.command import Git
from turnkeeper.protocol.methods import Worktree
from turnkeeper.providers.interface import Command
from turnkeeper.providers.process.manager import TreeManager


def environment(checkout, packages):
    """One package in five has a script."""
    subprocess.run(["git", "init", "-q", checkout], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := checkout / ".venv"], check=True)
    [site] = venv.glob("lib/*/site-packages")
    (site / "own.pth").write_text(f"{checkout}/src\n")
    for number in range(packages):
        (site / f"package{number}").mkdir()
        (site / f"package{number}-1.dist-info").mkdir()
        if number % 5 == 0:
            (venv / f"bin/script{number}").write_text(f"#!{venv}/bin/python\nimport package{number}\n")
    return {**os.environ, "VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{os.defpath}"}


async def measure(folder, packages):
    command, first, later = Command(("true",), environment(folder / "checkout", packages)), [], []
    for number in range(5):
        (tree := folder / f"tree{number}").mkdir()
        git = Git(TreeManager(folder, 1), folder, str(tree))
        for times in (first, later):
            began = time.monotonic()
            await in_tree(git, Worktree("w", str(tree), "w", "", str(folder / "checkout")), Setup(), command)
            times.append(1000 * (time.monotonic() - began))
    print(f"{packages} packages: {median(first):.0f} ms (target: 500); each later use {median(later):.0f} ms")


if __name__ == "__main__":
    for packages in (50, 500, 5000):
        with tempfile.TemporaryDirectory() as folder:
            trio.run(measure, Path(folder), packages)
