"""Tells an edit by hand from an install, in a `node_modules` folder or a Python environment. Blocking.

To install a package is no change to a check. But an install accounts only for the files that it wrote, and
so not for an earlier edit to another package.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from ..git.checkout_files import is_folder
from ..system.large_folders import stats
from ..system.sandboxed_trees import read_text
from .check_scripts import known

#: The innermost package that a path is in.
_NODE_PACKAGE = re.compile(r".*/node_modules/(@[^/]+/)?[^/]+", re.DOTALL)


def has_packages(folder: Path) -> bool:
    return is_folder(folder) and (folder.name == "node_modules" or os.path.exists(folder / "pyvenv.cfg"))


def written_at(path: str | Path) -> float:
    with suppress(OSError):
        status = os.lstat(path)
        # pnpm and uv link files from a shared store, and each further link sets a file's ctime.
        return min(status.st_mtime, status.st_ctime)
    return 0


def _node_installs(modules: Path, since: float) -> Callable[[str], float]:
    """Installers note only their last run. But they replace a package whole, and an edit does not."""
    last_run = max(written_at(modules / name) for name in known()["node_install_records"])

    @cache
    def is_new(package: str) -> bool:
        return all(one.st_ctime > since for one in stats(package, skipped=[f"{package}/node_modules"]))

    def installed_at(path: str) -> float:
        if "/.bin/" in path:  # pnpm writes these as scripts on each run. The others make links.
            return last_run if os.path.islink(path) else written_at(modules / ".modules.yaml")
        package = _NODE_PACKAGE.match(path)
        return last_run if package and is_new(package[0]) else 0

    return installed_at


def _python_installs(prefix: Path, since: float) -> Callable[[str], float]:
    """Installers end each package with a `RECORD` of its files."""
    records = {path: written_at(path) for path in prefix.glob("lib/*/site-packages/*.dist-info/RECORD")}
    listed = {
        os.path.normpath(record.parent.parent / row.rsplit(",", 2)[0].strip('"')): time
        for record, time in sorted(records.items(), key=lambda item: item[1])
        if time > since
        for row in read_text(record).splitlines()
    }
    made, last_run = written_at(prefix / "pyvenv.cfg"), max(records.values(), default=0)

    def installed_at(path: str) -> float:
        is_never_listed = any(fnmatch(path, f"*/{pattern}") for pattern in known()["not_in_records"])
        return max(made, last_run if is_never_listed else listed.get(path, 0))

    return installed_at


def edited_files(packages: Path, since: float) -> Iterator[str]:
    """The files that were written after `since`, and after the last install that may have written them."""
    installed_at = (_node_installs if packages.name == "node_modules" else _python_installs)(packages, since)
    # Tools such as Jupyter keep data of their own in a Python environment.
    data = () if packages.name == "node_modules" else (f"{packages}/share", f"{packages}/etc")
    for folder, folders, names in os.walk(packages):
        folders[:] = [name for name in folders if not _is_cache(name) and f"{folder}/{name}" not in data]
        if folder != str(packages):  # Makefiles keep their stamps at the top.
            for path in (os.path.join(folder, name) for name in names if not _is_cache(name)):
                if (time := written_at(path)) > since and time > installed_at(path):
                    yield path


def _is_cache(name: str) -> bool:
    return name == "__pycache__" or (name.startswith(".") and name not in (".bin", ".pnpm"))
