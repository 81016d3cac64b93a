"""Finds the folders that a commit writes. Codex's own sandbox makes them read-only."""

from contextlib import suppress
from pathlib import Path


def git_folders(cwd: str) -> list[str]:
    """The repository's git folder and, in a linked worktree, the worktree's own. Empty outside git."""
    with suppress(OSError, ValueError, StopIteration):
        here = Path(cwd).resolve()
        link = next(folder / ".git" for folder in (here, *here.parents) if (folder / ".git").exists())
        if link.is_dir():
            return [str(link)]
        own = _target(link)
        # An agent may have written the link, so believe it only if the folder links back.
        if _target(own / "gitdir") == link and own.parent.name == "worktrees":
            return [str(own.parent.parent), str(own)]
    return []


def _target(link: Path) -> Path:
    if not link.is_file():  # Reading a named pipe would block.
        raise FileNotFoundError(link)
    return (link.parent / link.read_text().removeprefix("gitdir:").strip()).resolve()
