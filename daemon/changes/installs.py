"""Finds where the user has installed a repository's code, which a tree must not run in place of its own."""

import json
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from ...providers.sandbox.files import add_file, mark_as_cache, pinned
from ..system.sandboxed_trees import read_text
from .moved_paths import PathMover

#: The files in site-packages by which the build backends make an install editable.
EDITABLE_HOOK = re.compile(r".*\.(pth|egg-link)|.*editable.*\.py")
_MAPPED_PACKAGE = re.compile(r"""['"](/.*?)(?:/__init__\.py)?['"]""")
#: Where packages go with no environment: below an interpreter's prefix, as on Debian, and beside the shims of
#: pyenv, asdf or mise.
_INNER_PREFIXES = ("local", "versions/*", "installs/python/*")
_MODULES_COMPARED = 10
#: The folder in a tree that stands in for the links on the PATH.
_LINKS = Path(".turnkeeper-bin")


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
    try:
        origin = json.loads(read_text(metadata / "direct_url.json"))
        project = Path(unquote(origin["url"]).removeprefix("file://"))
        project = project.parent.parent if "archive_info" in origin else project  # As in dist/shop.whl.
        if origin.get("dir_info", {}).get("editable") or (own := Path(mover.move(str(project)))) == project:
            return None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    rows = (row.rsplit(",", 2) for row in read_text(metadata / "RECORD").splitlines())
    sizes = {row[0]: row[-1] for row in rows if row[0].endswith(".py") and row[0][0] not in "./"}

    def likeness(folder: Path) -> tuple[int, bool]:
        score = 0
        for module, size in islice(sizes.items(), _MODULES_COMPARED):
            with suppress(OSError, RuntimeError):
                # Through a link, a sandboxed agent could learn what is outside.
                if (file := folder / module).stat() and file.resolve() == file:
                    score += 1 + (str(file.stat().st_size) == size)
        return score, folder.name == "src"

    inner = (folder for depth in ("*/", "*/*/") for folder in sorted(own.glob(depth)))
    folders = (one for one in inner if not {"build", "node_modules"}.intersection(one.relative_to(own).parts))
    best = max([own, *folders], key=likeness)
    return str(best) if likeness(best)[0] else None


def _hooked_by(hook: Path, mover: PathMover) -> list[str]:
    """The tree's folders for those that an editable install adds to `sys.path`, or maps packages to."""
    if hook.suffix == ".py":
        named = [os.path.dirname(package) for package in _MAPPED_PACKAGE.findall(read_text(hook))]
    else:
        named = [one for line in read_text(hook).splitlines() if line[:1] == "/" for one in sources(line)]
    return [moved for folder in named if (moved := mover.move(folder)) != folder]


def _own_folders(prefixes: Iterable[Path], mover: PathMover) -> Iterator[str]:
    """The tree's folders that stand for what is installed below these prefixes."""
    for path in (path for prefix in prefixes for path in prefix.glob("lib/python3*/*-packages/*")):
        if path.suffix == ".dist-info" and os.path.exists(f"{path}/direct_url.json"):
            # The tree lacks a compiled extension, and `PYTHONPATH` would hide a check's own install of it.
            if ".so," not in read_text(path / "RECORD") and (folder := copied_from(path, mover)):
                yield folder
        elif EDITABLE_HOOK.fullmatch(path.name):
            yield from _hooked_by(path, mover)


def _plain_prefixes(env: Mapping[str, str]) -> Iterator[Path]:
    """Where the user's and the system's packages are.

    The interpreter is not asked for its folders: it might be an agent's file, and this runs in no sandbox.
    """
    pythons = (shutil.which(name, path=env.get("PATH", "")) for name in ("python", "python3"))
    roots = {Path(python).resolve().parent.parent for python in pythons if python}
    roots.add(Path(env.get("PYTHONUSERBASE") or f"{env.get('HOME', '')}/.local"))
    for root in sorted(roots):
        yield from (root, *(prefix for pattern in _INNER_PREFIXES for prefix in root.glob(pattern)))


def with_own_packages(env: Mapping[str, str], mover: PathMover) -> Mapping[str, str]:
    """No layer covers the user's and the system's packages, so `PYTHONPATH` puts the tree ahead of them."""
    folders = list(_own_folders(_plain_prefixes(env), mover))
    entries = filter(None, [*env.get("PYTHONPATH", "").split(":"), *folders])
    return {**env, "PYTHONPATH": ":".join(dict.fromkeys(entries))} if folders else env


@lru_cache(maxsize=64)
def _links_in(folder: str, _modified: int) -> dict[str, list[tuple[str, str]]]:
    """Each link's name and target, by the target's folder. Following those of /usr/bin takes 10 ms."""
    links = defaultdict(list)
    with os.scandir(folder) as entries:
        for link in (one for one in entries if one.is_symlink() and "/" in os.readlink(one)):
            target = os.path.realpath(link)
            links[os.path.dirname(target)].append((link.name, target))
    return links


def _stand_ins_for(place: str, links: list[tuple[str, str]], mover: PathMover) -> Iterator[tuple[str, str]]:
    """Shell lines that run the tree's code in place of each link's target. `place` has the targets."""
    if checkout := mover.checkout_around(place):
        for name, target in links:
            own = shlex.quote(mover.tree + target.removeprefix(checkout))
            # What git ignores is the checkout's until a build makes it here, and a build may set no mode.
            fall_back = f'[ -e {own} ] || exec {shlex.quote(target)} "$@"\n' * (mover.move(target) == target)
            yield name, f'{fall_back}[ -x {own} ] || chmod +x {own}\nexec {own} "$@"'
    elif os.path.exists(f"{place}/../pyvenv.cfg") and (
        folders := ":".join(_own_folders([Path(place).parent], mover))
    ):
        variable = "PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}" + shlex.quote(folders)
        for name, target in links:
            yield name, f'{variable} exec {shlex.quote(target)} "$@"'


def _linked_programs(path: str, mover: PathMover) -> Iterator[tuple[str, str]]:
    """The links on the PATH that run the checkout's code, as after `npm link` or `pipx install -e .`.

    Each name comes with the shell lines that run the tree's code instead.
    """
    for folder in {os.path.realpath(folder) for folder in path.split(":") if os.path.isabs(folder)}:
        if mover.checkout_around(folder):
            continue  # The folder itself is moved.
        with suppress(OSError):
            for place, links in _links_in(folder, os.stat(folder).st_mtime_ns).items():
                for name, lines in _stand_ins_for(place, links, mover):
                    if os.path.realpath(os.path.dirname(shutil.which(name, path=path) or "/")) == folder:
                        yield name, lines


def with_own_programs(env: Mapping[str, str], mover: PathMover) -> Mapping[str, str]:
    """Put the tree's programs ahead of the links on the PATH that lead to the checkout's."""
    # The caller may be in another worktree.
    path = ":".join(one for one in env.get("PATH", "").split(":") if not one.endswith(f"/{_LINKS}"))
    if not (programs := dict(_linked_programs(path, mover))):
        return env
    with pinned(mover.tree, _LINKS, make=True) as folder:
        mark_as_cache(folder)
        for name, lines in programs.items():
            add_file(folder, name, f"#!/bin/sh\n{lines}\n", 0o777)
    return {**env, "PATH": f"{mover.tree / _LINKS}:{path}"}
