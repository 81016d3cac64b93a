"""A session in a worktree, and the files of a checkout."""

import stat
from pathlib import Path

_TRACES = (".git", "pids", "heard", "twins", "effects", "conversation-", "plan")


def start(daemon, repository, name="w", **params):
    session = daemon.session(repository, worktree={"name": name, **params})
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
