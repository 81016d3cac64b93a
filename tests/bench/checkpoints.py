"""Compares a checkpoint with `git status`, in a repository of 50,000 files."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import trio

from turnkeeper.daemon.changes.checkpoints import Checkpoints
from turnkeeper.daemon.git.blobs import Limits
from turnkeeper.daemon.git.command import Git
from turnkeeper.daemon.git.private_repository import PrivateRepository
from turnkeeper.providers.process.manager import TreeManager


async def compare(root):
    git = Git(TreeManager(root.parent, 1), root.parent / "tmp", str(root))
    await (own := PrivateRepository(git, root.parent / "own.git")).create(await git.text("rev-parse", "HEAD"))
    status, checkpoint = [], []
    for turn in range(11):
        for number in range(10):
            (root / f"folder{number}" / f"file{turn}").write_text("changed")
        began = time.monotonic()
        await Checkpoints(await git.without_hooks(), own, "main", Limits()).record(f"after/{turn}")
        checkpoint.append((between := time.monotonic()) - began)
        await trio.run_process(["git", "status"], cwd=root, capture_stdout=True)
        status.append(time.monotonic() - between)
    ours, theirs = 1000 * median(checkpoint), 1000 * median(status)
    print(f"A checkpoint: {ours:.0f} ms; git status: {theirs:.0f} ms; {ours / theirs:.2f} times (target: 2)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for number in range(50_000):
            (path := Path(folder, "repository", f"folder{number // 20}")).mkdir(parents=True, exist_ok=True)
            (path / f"file{number % 20}").write_text(str(number % 100))
        identity = ["-c", "user.name=A", "-c", "user.email=a@a", "-c", "gc.auto=0"]
        for words in (["init", "-qb", "main"], ["add", "."], [*identity, "commit", "-qm", "First"]):
            subprocess.run(["git", *words], cwd=path.parent, check=True)
        trio.run(compare, path.parent)
