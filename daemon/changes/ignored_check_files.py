"""Finds changes to a check that no tree shows, since git ignores the files: settings, and dependencies."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import trio

from ...protocol.jobs import JobSettings
from ..git.checkout_files import existing_files, is_folder
from ..git.command import Git
from .check_files import as_pathspecs
from .check_scripts import known


async def written_since(git: Git, job: JobSettings, cwd: str, since: float) -> list[str]:
    """The settings that were written after `since`, and the first edited file of each folder of packages."""
    root, folder = Path(git.cwd), os.path.relpath(os.path.realpath(cwd), os.path.realpath(git.cwd))
    if not (everything := await git.ignored("--directory")):
        return []
    settings = await git.ignored(
        "--directory", "--", *as_pathspecs(known()["helpers"] + known()["settings"], ",icase")
    )
    exempt = list(as_pathspecs(job.unprotect or (), "", folder))
    unprotected = set(exempt and await git.ignored("--", *exempt))

    def look() -> Iterator[str]:
        yield from (
            path
            for path in existing_files(git.cwd, settings)
            if path not in unprotected and _written_at(root / path) > since
        )
        for packages in filter(_has_packages, map(root.joinpath, everything)):
            edited = (os.path.relpath(path, root) for path in _edited(packages, since))
            yield from islice((path for path in edited if path not in unprotected), 1)

    return await trio.to_thread.run_sync(list, look())


def _written_at(path: str | Path) -> float:
    try:
        status = os.lstat(path)
    except OSError:
        return 0
    # pnpm and uv link files from a shared store, and each further link sets a file's ctime.
    return min(status.st_mtime, status.st_ctime)


def _has_packages(path: Path) -> bool:
    return is_folder(str(path)) and (path.name == "node_modules" or os.path.exists(path / "pyvenv.cfg"))


def _edited(packages: Path, since: float) -> Iterator[str]:
    """The files that are newer than the last install. To install a package is no change to the check."""
    records = (path for pattern in known()["install_records"] for path in packages.glob(pattern))
    installed = max([since, *map(_written_at, records)])
    for folder, folders, names in os.walk(packages):
        folders[:] = [name for name in folders if not _is_cache(name)]
        if folder != str(packages):  # Makefiles keep their stamps at the top.
            paths = (os.path.join(folder, name) for name in names if not _is_cache(name))
            yield from (path for path in paths if _written_at(path) > installed)


def _is_cache(name: str) -> bool:
    return name == "__pycache__" or (name.startswith(".") and name not in (".bin", ".pnpm"))
