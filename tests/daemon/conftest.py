import os
import subprocess

import pytest

from support.daemon import Project


def git(cwd, *arguments):
    env = {"PATH": os.defpath, "HOME": str(cwd), "GIT_CONFIG_NOSYSTEM": "1"}
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(argv, cwd=cwd, env=env, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def repository(tmp_path):
    """It ignores the scripted agent's traces."""
    project = Project(tmp_path / "repository")
    (project.path / "lib").mkdir()
    (project.path / "lib" / "a.txt").write_text("one\n")
    (project.path / ".gitignore").write_text("pids\nheard\ntwins\neffects\nconversation-*\n")
    for arguments in ("init -q -b main", "add .", "commit -qm First"):
        git(project.path, *arguments.split())
    project.git = lambda *arguments, cwd=project.path: git(cwd, *arguments)
    return project
