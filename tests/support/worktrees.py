"""A session in a worktree, and the files of a checkout."""

import os
import stat
import subprocess
from pathlib import Path

from support.daemon import Project

_TRACES = (".git", "pids", "heard", "twins", "effects", "conversation-", "plan")


def git(cwd, *arguments):
    env = {"PATH": os.defpath, "HOME": str(cwd), "GIT_CONFIG_NOSYSTEM": "1"}
    argv = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(argv, cwd=cwd, env=env, check=True, capture_output=True, text=True).stdout.strip()


def new_repository(path):
    """It ignores the scripted agent's traces."""
    project = Project(path)
    (project.path / "lib").mkdir()
    (project.path / "lib" / "a.txt").write_text("one\n")
    (project.path / ".gitignore").write_text("pids\nheard\ntwins\neffects\nconversation-*\n")
    for arguments in ("init -q -b main", "add .", "commit -qm First"):
        git(project.path, *arguments.split())
    project.git = lambda *arguments, cwd=project.path: git(cwd, *arguments)
    return project


def start(daemon, repository, name="w", **params):
    session = daemon.session(project=repository, worktree={"name": name, **params})
    session.path = Path(session.get()["cwd"])
    return session


def add_submodule(repository, library):
    """Commit the submodule `vendor`, whose origin is made at `library`."""
    repository.git("clone", "-q", ".", str(library))
    repository.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", str(library), "vendor")
    repository.git("commit", "-qm", "Add it")


def files(root):
    """Each file's bytes and permissions, or a link's target, without the scripted agent's traces."""
    return {
        str(path.relative_to(root)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), stat.S_IMODE(path.stat().st_mode))
        for path in root.rglob("*")
        if (path.is_symlink() or path.is_file()) and not path.relative_to(root).parts[0].startswith(_TRACES)
    }
