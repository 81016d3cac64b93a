"""Runs the examples of the docs: the two clients, and the package that adds a kind."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.daemon import PATIENCE

#: What each client prints.
ANSWER = "The tool ran. The counter now stands at 1."


def blocks(page, language=r"\w+"):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run_client(daemon, folder, language, code):
    (script := folder / f"client.{'py' if language == 'python' else 'mjs'}").write_text(code)
    node = shutil.which("node", path=f"{Path(__file__).parents[2]}/.agents/node/bin:{os.environ['PATH']}")
    if language == "js" and not node:
        pytest.skip("Node is not installed.")
    argv = [sys.executable] if language == "python" else [node, "--experimental-websocket", "--no-warnings"]
    env = daemon.env | {"TURNKEEPER_URL": daemon.url, "TURNKEEPER_TOKEN": daemon.token}
    return subprocess.check_output([*argv, script], env=env, cwd=folder, text=True, timeout=PATIENCE)


def install(folder, entry_points):
    (info := folder / "example-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: example\nVersion: 1\n")
    lines = (
        f"[{group}]\n" + "".join(f"{n} = {v}\n" for n, v in points.items())
        for group, points in entry_points.items()
    )
    (info / "entry_points.txt").write_text("".join(lines))
