"""A tree's own Python environment, as a thin layer over the environment that its caller has active.

The layer is an ordinary virtual environment. One `.pth` file lets it import the parent's packages, so
none is copied. Installers write only to the layer: they treat the parent as they do the system's packages.
"""

import csv
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import frozen

from ...providers.sandbox.files import add_file, add_link, mark_as_cache, pinned
from ..system.sandboxed_trees import read_text, tree_around
from .installs import EDITABLE_HOOK, copied_from, sources
from .moved_paths import PathMover

#: Its name sorts first, because other `.pth` files import from the parent.
_PARENT_PTH = "00-turnkeeper-parent.pth"
#: These sort before even that, so that the tree's code hides a copy of it in the parent.
_OWN_PTH = "00-turnkeeper-own-{}.pth"
#: The key in `pyvenv.cfg` that marks a layer, and names its parent.
_LAYER_KEY = "turnkeeper-parent"
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")
#: A script that runs with Python: directly, or through the two lines that installers use for a long path.
_PYTHON_SCRIPT = re.compile(rb"#!([^\n]*|/bin/sh\n'''exec'[^\n]*)(python|pypy)")
#: How the lines of a `.pth` file begin that name no folder.
_NO_PATH = ("#", "import ", "import\t")
_LONGEST_SHEBANG = 127


@frozen
class Parent:
    """A virtual environment or a conda environment."""

    prefix: Path
    #: Its site-packages, relative to `prefix`.
    site: Path

    @classmethod
    def at(cls, prefix: str | Path) -> "Parent | None":
        prefix = Path(prefix)
        if not prefix.is_absolute() or not os.path.exists(prefix / "bin/python"):
            return None
        if not (os.path.exists(prefix / "pyvenv.cfg") or os.path.exists(prefix / "conda-meta")):
            return None
        sites = [site for site in prefix.glob("lib/*/site-packages") if not site.parent.is_symlink()]
        # An environment that was upgraded in place still has the folder of its earlier version.
        newest = max(sites, key=lambda site: (len(site.parent.name), site), default=None)
        return cls(prefix, newest.relative_to(prefix)) if newest else None

    @classmethod
    def active_in(cls, env: Mapping[str, str]) -> "Parent | None":
        python = shutil.which("python", path=env.get("PATH", ""))
        prefixes = env.get("VIRTUAL_ENV"), python and Path(python).parent.parent, env.get("CONDA_PREFIX")
        return next(filter(None, map(cls.at, filter(None, prefixes))), None)

    @property
    def is_conda(self) -> bool:
        return not (self.prefix / "pyvenv.cfg").exists()

    @property
    def is_isolated(self) -> bool:
        """Whether it hides the packages of the user and the system. A conda environment does not."""
        return "include-system-site-packages = false" in read_text(self.prefix / "pyvenv.cfg")

    @property
    def layer_name(self) -> str:
        """For a layer that does not take the parent's own place in the checkout."""
        return f".venv-{hashlib.sha256(bytes(self.prefix)).hexdigest()[:8]}"


def parent_of(folder: Path) -> str | None:
    """None unless the folder is a layer."""
    found = re.findall(rf"\n{_LAYER_KEY} = (.*)", read_text(folder / "pyvenv.cfg"))
    return found[-1] if found else None


def is_layer(folder: Path) -> bool:
    return parent_of(folder) is not None


def is_own_environment(folder: Path) -> bool:
    """Whether a virtual environment was made here. A link or a copy would run its original's code."""
    if not (Parent.at(folder) and folder.resolve() == folder) or is_layer(folder):
        return False
    is_relocatable = "relocatable = true" in read_text(folder / "pyvenv.cfg")
    return is_relocatable or str(folder) in read_text(folder / "bin/activate")


def activated(env: Mapping[str, str], prefix: Path, parent: Parent | None) -> dict[str, str]:
    """The variables with the environment at `prefix` active, in place of `parent`."""
    env = dict(env)
    if parent and not parent.is_conda:  # Conda's other programs and libraries are needed where they are.
        old = re.compile(rf"(?<![^:]){re.escape(str(parent.prefix))}(?=/?(:|$)|/bin\b)")
        env = {name: old.sub(lambda _: str(prefix), value) for name, value in env.items()}
    if (programs := str(prefix / "bin")) not in (path := env.get("PATH", os.defpath)).split(":"):
        env["PATH"] = f"{programs}:{path}"
    return env | {"VIRTUAL_ENV": str(prefix)}


class Layer:
    def __init__(self, parent: Parent, place: Path, mover: PathMover) -> None:
        """`place` is the layer's folder, relative to the tree."""
        self._parent, self._place, self._mover = parent, place, mover
        self.prefix = mover.tree / place

    def make(self) -> None:
        """Make the layer if it is missing, as after `git clean`. Add what is new in the parent."""
        with pinned(self._mover.tree, self._place, make=True) as root:
            mark_as_cache(root)
            self._add_programs()
            parent = self._parent.prefix
            made = os.stat("pyvenv.cfg", dir_fd=root).st_mtime if is_layer(self.prefix) else 0
            if made > (parent / self._parent.site).stat().st_mtime:
                return
            add_link(root, "lib64", "lib")
            self._add_packages(made)
            settings = self._copied(parent / "pyvenv.cfg") or f"home = {parent / 'bin'}"
            # This file comes last, so that a layer which a crash cut short is finished next time.
            add_file(root, "pyvenv.cfg", f"{settings.rstrip()}\n{_LAYER_KEY} = {parent}\n")

    def _may_copy(self, path: Path) -> bool:
        """A sandboxed agent can land an environment whose links name any of the user's files."""
        parent = self._parent.prefix
        return not tree_around(self._mover.tree) or path.resolve().is_relative_to(parent.resolve())

    def _copied(self, path: Path) -> str:
        return read_text(path) if self._may_copy(path) else ""

    def _add_programs(self) -> None:
        with pinned(self._mover.tree, self._place / "bin", make=True) as folder:
            for name in set(os.listdir(self._parent.prefix / "bin")).difference(os.listdir(folder)):
                original = self._parent.prefix / "bin" / name
                if _INTERPRETER.fullmatch(name):
                    add_link(folder, name, original.resolve())
                elif os.path.isfile(original) and (text := self._stand_in(original)):
                    add_file(folder, name, text, 0o777 if os.access(original, os.X_OK) else 0o666)

    def _stand_in(self, program: Path) -> str | None:
        """The layer's version of a program. It is never a link, through which an installer could write."""
        with suppress(PermissionError), program.open("rb") as file:
            if _PYTHON_SCRIPT.match(file.read(1024)) and self._may_copy(program):
                return self._script(self._copied(program))
        if self._parent.is_conda:
            return None
        if program.name.lower().startswith(("activate", "deactivate")):
            return self._copied(program).replace(str(self._parent.prefix), str(self.prefix))
        return f'#!/bin/sh\nexec {shlex.quote(str(program))} "$@"\n'

    def _script(self, text: str) -> str:
        if text.startswith("#!/bin/sh\n"):
            body = text.split("\n", 3)[-1]
        elif text.startswith("#!/usr/bin/env "):
            return text
        else:
            body = text.partition("\n")[2]
        body = self._mover.move(body)  # The script of `setup.py develop` runs a file of the checkout.
        python = str(self.prefix / "bin/python")
        if len(python) < _LONGEST_SHEBANG and not re.search(r"\s", python):
            return f"#!{python}\n{body}"
        return f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n{body}"

    def _add_packages(self, since: float) -> None:
        original, site = self._parent.prefix / self._parent.site, self._place / self._parent.site
        with pinned(self._mover.tree, site, make=True) as folder:
            # The parent may be a layer itself, and Python does not read the parent's `.pth` files.
            add_file(folder, _PARENT_PTH, f"{original}\n{self._copied(original / _PARENT_PTH)}")
            names = os.listdir(original)
            for name in (name for name in names if not since or os.lstat(original / name).st_ctime >= since):
                if EDITABLE_HOOK.fullmatch(name) and name != _PARENT_PTH:
                    add_file(folder, name, self._hook(original / name))
                elif name.endswith(".dist-info") and os.path.exists(f"{original}/{name}/direct_url.json"):
                    self._add_metadata(original / name, site / name)
                    if own := copied_from(original / name, self._mover):
                        add_file(folder, _OWN_PTH.format(name), f"{own}\n")

    def _hook(self, path: Path) -> str:
        lines = []
        for line in self._copied(path).splitlines():
            names_folder = path.suffix == ".pth" and line.strip() and not line.startswith(_NO_PATH)
            # A relative path starts at the file's own folder.
            lines += sources(os.path.join(path.parent, line)) if names_folder else [line]
        return self._mover.move("\n".join([*lines, ""]))

    def _add_metadata(self, original: Path, place: Path) -> None:
        """Copy the record of an editable install of the repository, so that `pip list` names this tree."""
        origin = self._copied(original / "direct_url.json")
        if not re.search(r'"editable":\s*true', origin) or (moved := self._mover.move(origin)) == origin:
            return
        with pinned(self._mover.tree, place, make=True) as folder:
            add_file(folder, "direct_url.json", moved)
            add_file(folder, "RECORD", "".join(self._record(original / "RECORD")))
            for path in filter(Path.is_file, original.iterdir()):
                add_file(folder, path.name, self._copied(path))

    def _record(self, original: Path) -> Iterator[str]:
        """What an uninstall deletes. Poetry lists absolute paths, which would be the parent's files."""
        site = original.parent.parent.resolve()
        for row in filter(None, csv.reader(self._copied(original).splitlines())):
            path = (site / row[0]).parent.resolve() / Path(row[0]).name
            if path.is_relative_to(self._parent.prefix.resolve()):
                yield f'"{os.path.relpath(path, site)}",,\n'
