"""Lists the ignored files that a person may care about: not caches, dependencies or build output."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator

from ..git.checkout_files import is_folder

#: The names of files and folders that only a tool writes, and that it can make again.
_DISPOSABLE = """
    node_modules bower_components .pnpm-store .next .nuxt .svelte-kit .turbo .parcel-cache .angular
    *.tsbuildinfo .eslintcache .venv __pycache__ *.pyc *.egg-info .eggs .tox .nox .mypy_cache
    .pytest_cache .ruff_cache .hypothesis .ipynb_checkpoints .coverage htmlcov .nyc_output
    DerivedData .gradle .stack-work dist-newstyle .dart_tool .zig-cache
    CMakeFiles .direnv *.o *.a *.so *.dylib *.class .DS_Store
"""
#: These usually hold a tool's output, but people keep files of their own there too.
_OUTPUT = (
    "build _build dist target vendor coverage venv Pods zig-out cmake-build-* bazel-* .cache .yarn .terraform"
)
_DISPOSABLE_NAME, _OUTPUT_NAME = (
    re.compile("|".join(map(fnmatch.translate, names.split()))) for names in (_DISPOSABLE, _OUTPUT)
)
#: A folder that has one of these is a cache or a Python environment, whatever its name.
_TAGS = ("CACHEDIR.TAG", "pyvenv.cfg")


def _is_skipped(root: str, path: str, with_output: bool) -> bool:
    full, name = os.path.join(root, path), os.path.basename(path)
    if _DISPOSABLE_NAME.match(name) or (not with_output and _OUTPUT_NAME.match(name)):
        return True
    return any(os.path.exists(f"{full}/{tag}") for tag in _TAGS)


def _walk(root: str, path: str, with_output: bool) -> Iterator[str]:
    if _is_skipped(root, path, with_output):
        return
    if is_folder(full := os.path.join(root, path)):
        for name in os.listdir(full) if os.access(full, os.R_OK | os.X_OK) else ():
            yield from _walk(root, f"{path}/{name}", with_output)
    elif os.path.isfile(full) or os.path.islink(full):
        yield path


def worth_keeping(root: str, paths: Iterable[str], *, with_output: bool = False) -> Iterator[str]:
    """The files at or under these paths, but for the disposable ones and what looks like build output."""
    for path in (path.rstrip("/") for path in paths):
        folder = os.path.dirname(path)
        # A cache that ignores itself is listed by its contents. A tracked folder's name says nothing.
        ignores_itself = folder and os.path.exists(f"{root}/{folder}/.gitignore")
        if not (ignores_itself and _is_skipped(root, folder, with_output)):
            yield from _walk(root, path, with_output)
