"""Two published packages, each made into a user's checkout with its dependencies installed."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from attrs import frozen

FETCHED = Path(__file__).parents[2] / ".night"


@frozen
class Checkout:
    path: Path
    #: The variables of the user's shell there.
    env: dict
    check: str

    def shell(self, line):
        ran = subprocess.run(
            ["bash", "-ec", line], cwd=self.path, env=self.env, capture_output=True, text=True
        )
        assert ran.returncode == 0, f"{line}\n{ran.stdout}{ran.stderr}"
        return ran.stdout

    def begin(self):
        self.shell("git init -qb main; git add -A; git commit -qm 'Import the release'")
        return self


def python_package(folder, env):
    """It has a `src` layout, and an editable install that writes a module which git ignores."""
    [archive] = FETCHED.glob("python/isodate-*.tar.gz")
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    [path] = folder.glob("isodate-*")
    (path / "Makefile").write_text("test:\n\tpytest -q\n")
    with (path / ".gitignore").open("a") as ignored:
        ignored.write(".venv\n")
    active = {"VIRTUAL_ENV": f"{path}/.venv", "PATH": f"{path}/.venv/bin:{env['PATH']}"}
    checkout = Checkout(path, env | active, "make test").begin()
    options = f"--quiet --no-cache-dir --no-index --find-links {FETCHED}/python"
    checkout.shell(f"{sys.executable} -m venv .venv; .venv/bin/pip install {options} --editable . pytest")
    return checkout


def npm_package(folder, env):
    path = folder / "json-stable-stringify"
    shutil.copytree(FETCHED / "node_modules" / path.name, path)
    shutil.copytree(
        FETCHED / "node_modules", path / "node_modules", symlinks=True, ignore=lambda *_: [path.name]
    )
    (path / ".gitignore").write_text("node_modules\n")
    return Checkout(path, env, "npm test").begin()
