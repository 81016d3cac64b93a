"""A session in a worktree, and the files of a checkout."""

import os
import stat
import subprocess
from pathlib import Path

from support.daemon import Project
from support.system_path import with_tested_git

_TRACES = (".git", "pids", "heard", "twins", "effects", "conversation-", "plan")


def git(cwd, *arguments):
    env = {"PATH": with_tested_git(os.defpath), "HOME": str(cwd), "GIT_CONFIG_NOSYSTEM": "1"}
    settings = "user.name=Test", "user.email=test@example.com", "maintenance.auto=false"
    argv = ["git", *(word for setting in settings for word in ("-c", setting)), *arguments]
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


def commit(repository, name, text="text\n", cwd=None):
    (path := (cwd or repository.path) / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    for words in (["add", name], ["commit", "-qm", f"Write {name}"]):
        repository.git(*words, cwd=cwd or repository.path)


def hook(repository, name, script, folder=".git/hooks"):
    (path := repository.path / folder / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def on_branch(repository, branch="main"):
    """The files that the branch has, beyond those that a new repository begins with."""
    return set(repository.git("ls-tree", "-r", "--name-only", branch).split()) - {".gitignore", "lib/a.txt"}


def git_version(repository):
    return tuple(map(int, repository.git("--version").split()[2].split(".")[:2]))


def delete(session, **params):
    """The result of deleting the session, without a trash that has only the scripted agent's traces."""
    result = session.call("session.delete", **params)
    trash = result.pop("trash", {"files": []})
    trash["files"] = [name for name in trash["files"] if not name.partition("/")[2].startswith(_TRACES)]
    return result | {"trash": trash} if trash["files"] else result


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
