import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.daemon import AGENT, COMMAND, PATIENCE
from support.system_path import system_path


def run_alone(folder, *argv):
    env = {"PATH": system_path(folder.parent), "HOME": str(folder), "TMPDIR": str(folder)}
    return subprocess.run(argv, env=env, input="", text=True, capture_output=True, timeout=PATIENCE)


@pytest.mark.slow
def test_demo_shows_every_step_and_clears_up(tmp_path):
    shown = run_alone(tmp_path, *COMMAND, "demo")
    assert (shown.returncode, shown.stderr) == (0, "")
    assert "scripted" in shown.stdout and "Every step happened" in shown.stdout
    readme = (Path(__file__).parents[4] / "README.md").read_text()
    assert readme.split("```text\n")[1].split("```")[0] in shown.stdout
    assert not list(tmp_path.iterdir())


def test_demo_fails_if_a_step_does_not_happen(tmp_path):
    # Swap in an agent that only echoes, and so never asks for approval.
    config = f"[providers.demo]\ncommand = {json.dumps([sys.executable, str(AGENT)])}"
    code = (
        f"from turnkeeper.daemon.cli import main\n"
        f"from turnkeeper.daemon.cli.commands import demo\ndemo._CONFIG += {config!r}; main()"
    )
    shown = run_alone(tmp_path, sys.executable, "-c", code, "demo")
    assert shown.returncode == 1 and "did not happen" in shown.stderr
