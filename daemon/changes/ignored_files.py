"""Lists the ignored files that a person may care about: not caches, dependencies or build output."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator

from ..git.checkout_files import is_folder

#: The names of files and folders that a tool can make again.
_DISPOSABLE = """
    node_modules bower_components .pnpm-store .yarn .next .nuxt .svelte-kit .turbo .parcel-cache .angular
    *.tsbuildinfo .eslintcache .venv venv __pycache__ *.pyc *.egg-info .eggs .tox .nox .mypy_cache
    .pytest_cache .ruff_cache .hypothesis .ipynb_checkpoints .coverage htmlcov coverage .nyc_output .cache
    build _build dist target vendor Pods DerivedData .gradle .stack-work dist-newstyle .dart_tool .zig-cache
    zig-out CMakeFiles cmake-build-* bazel-* .terraform .direnv *.o *.a *.so *.dylib *.class .DS_Store
"""
_NAME = re.compile("|".join(map(fnmatch.translate, _DISPOSABLE.split())))
#: A folder that has one of these is a cache or a Python environment, whatever its name.
_TAGS = ("CACHEDIR.TAG", "pyvenv.cfg")


def is_disposable(root: str, path: str) -> bool:
    full = os.path.join(root, path)
    return bool(_NAME.match(os.path.basename(path))) or any(os.path.exists(f"{full}/{tag}") for tag in _TAGS)


def _walk(root: str, path: str) -> Iterator[str]:
    if is_disposable(root, path):
        return
    if is_folder(full := os.path.join(root, path)):
        for name in os.listdir(full) if os.access(full, os.R_OK | os.X_OK) else ():
            yield from _walk(root, f"{path}/{name}")
    elif os.path.isfile(full) or os.path.islink(full):
        yield path


def worth_keeping(root: str, paths: Iterable[str]) -> Iterator[str]:
    """The files at or under these paths, but for the disposable ones."""
    for path in (path.rstrip("/") for path in paths):
        folder = os.path.dirname(path)
        # A cache that ignores itself is listed by its contents. A tracked folder's name says nothing.
        if not (folder and os.path.exists(f"{root}/{folder}/.gitignore") and is_disposable(root, folder)):
            yield from _walk(root, path)
