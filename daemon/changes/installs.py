"""Finds where the user has installed a repository's code, which a tree must not run in place of its own."""

import csv
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from ..system.sandboxed_trees import read_text
from .moved_paths import PathMover

#: The files in site-packages by which the build backends make an install editable.
EDITABLE_HOOK = re.compile(r".*\.(pth|egg-link)|.*editable.*\.py")
_MAPPED_PACKAGE = re.compile(r"""['"](/.*?)(?:/__init__\.py)?['"]""")
#: Where packages go with no environment: below an interpreter's prefix, as on Debian, and beside the shims of
#: pyenv, asdf or mise.
_PLAIN_PREFIXES = (".", "local", "versions/*", "installs/python/*")


def sources(entry: str) -> list[str]:
    """Where an entry of `sys.path` has its code. Setuptools' strict mode makes a folder of links to it."""
    if not (links := Path(entry)).name.startswith("__editable__."):
        return [entry]
    modules = (path for path in links.rglob("*.py") if path.is_symlink())
    found = {str(path.readlink()).removesuffix(f"/{path.relative_to(links)}") for path in modules}
    roots = sorted(filter(os.path.isdir, found))
    # The links lead to the checkout, so they stay only for a package whose folder has another name.
    return roots if roots and len(roots) == len(found) else [*roots, entry]


def copied_from(metadata: Path, mover: PathMover) -> str | None:
    """The tree's folder with the modules that `pip install .` has copied. `metadata` is a `.dist-info`."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        origin = json.loads(read_text(metadata / "direct_url.json"))
        project = unquote(origin["url"]).removeprefix("file://")
        if not origin["dir_info"].get("editable") and mover.move(project) != project:
            files = (row[0] for row in csv.reader(read_text(metadata / "RECORD").splitlines()) if row)
            modules = [file for file in files if file.endswith(".py") and not file.startswith(("/", ".."))]
            inner = (folder for folder in sorted(Path(project).iterdir()) if folder.name != "build")
            for folder in (Path(project), *inner):
                if any(os.path.exists(folder / module) for module in modules):
                    return mover.move(str(folder))
    return None


def _folders_named_by(path: Path, mover: PathMover) -> Iterator[str]:
    """The folders that an entry of site-packages adds to `sys.path`, maps packages to, or was copied from."""
    if path.suffix == ".dist-info":
        yield from filter(None, [copied_from(path, mover)])
    elif EDITABLE_HOOK.fullmatch(path.name):
        if path.suffix == ".py":
            named = [os.path.dirname(package) for package in _MAPPED_PACKAGE.findall(read_text(path))]
        else:
            named = [one for line in read_text(path).splitlines() if line[:1] == "/" for one in sources(line)]
        yield from (moved for folder in named if (moved := mover.move(folder)) != folder)


def with_own_packages(env: Mapping[str, str], mover: PathMover) -> Mapping[str, str]:
    """No layer covers the user's and the system's packages, so `PYTHONPATH` puts the tree ahead of them.

    The interpreter is not asked for its folders: it might be an agent's file, and this runs in no sandbox.
    """
    pythons = (shutil.which(name, path=env.get("PATH", "")) for name in ("python", "python3"))
    roots = {Path(python).resolve().parent.parent for python in pythons if python}
    roots.add(Path(env.get("PYTHONUSERBASE") or f"{env.get('HOME', '')}/.local"))
    patterns = [f"{prefix}/lib/python3*/*-packages/*" for prefix in _PLAIN_PREFIXES]
    entries = (path for root in sorted(roots) for pattern in patterns for path in root.glob(pattern))
    if own := [folder for path in entries for folder in _folders_named_by(path, mover)]:
        folders = filter(None, [*env.get("PYTHONPATH", "").split(":"), *own])
        return {**env, "PYTHONPATH": ":".join(dict.fromkeys(folders))}
    return env


@lru_cache(maxsize=64)
def _links_in(folder: str, _modified: int) -> dict[str, list[tuple[str, str]]]:
    """Each link's name and target, by the target's folder. Following those of /usr/bin takes 10 ms."""
    links = defaultdict(list)
    with os.scandir(folder) as entries:
        for link in (one for one in entries if one.is_symlink() and "/" in os.readlink(one)):
            target = os.path.realpath(link)
            links[os.path.dirname(target)].append((link.name, target))
    return links


def linked_programs(path: str, mover: PathMover) -> Iterator[tuple[str, str]]:
    """The programs on the PATH that are links into a checkout, as after `npm link`, with their targets."""
    for folder in {os.path.realpath(folder) for folder in path.split(":") if os.path.isabs(folder)}:
        if mover.checkout_around(folder):
            continue  # The folder itself is moved.
        with suppress(OSError):
            for place, links in _links_in(folder, os.stat(folder).st_mtime_ns).items():
                for name, target in links if mover.checkout_around(place) else ():
                    if os.path.realpath(shutil.which(name, path=path) or "/") == target:
                        yield name, target
