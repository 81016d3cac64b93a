"""A real agent's own commands use its worktree's Python environment, whatever shell it runs them in."""

import subprocess
import sys
from pathlib import Path

import pytest

from support.model_server import Say
from support.worktrees import new_repository


@pytest.mark.agents("claude", "codex", "gemini", "openai")
def test_agents_python_imports_the_worktrees_code(rig, tmp_path):
    repository = new_repository(tmp_path / "repository")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv"], check=True)
    [site] = venv.glob("lib/*/site-packages")
    (site / "shop.pth").write_text(f"{repository.path}/lib\n")
    env = rig.daemon.env | {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{rig.daemon.env['PATH']}"}
    session = rig.session(repository, env=env, worktree={"name": "w"}, approve="all")
    line = "touch lib/shop.py && python3 -c 'import shop; print(shop.__file__)' > found"
    session.run(rig.cue(Say(rig.recipe.run(line)), "Done."))
    tree = Path(session.get()["cwd"])
    assert (tree / "found").read_text() == f"{tree}/lib/shop.py\n"
