"""Finds which of a check's own files differ between two trees: its tests, its settings and its scripts."""

import os
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path

from attrs import frozen

from ...protocol.jobs import JobSettings
from ..git.command import ABSENT, Git
from ..policy import shell

_SHELLS = ("sh", "bash", "dash", "zsh")


@cache
def _known() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def scripts_of(line: str, folder: str, is_file: Callable[[str], bool]) -> Iterator[str]:
    """The files that the line runs as programs. `folder` is where it starts. All paths are absolute."""
    known = _known()
    for command in shell.parse(line).commands:
        words = [word.text for word in command.words]
        paths = [posixpath.normpath(posixpath.join(folder, word)) for word in words]
        if words[:1] == ["cd"]:
            folder = paths[-1]
            continue
        wrapped = False
        for place, word in enumerate(words):
            program = re.sub(r"(?<=[a-z])[\d.]+$", "", posixpath.basename(word))
            # `uv run` takes a script by its name alone.
            is_path = "/" in word or (wrapped and word.endswith(".py"))
            if is_path and (place == 0 or wrapped) and is_file(paths[place]):
                yield paths[place]
            if program in known["interpreters"] and (place == 0 or wrapped):
                yield from _script_after(program, words[place + 1 :], folder, is_file)
            # After a wrapper come its options, its numbers and its variables, and then its program.
            is_value = words[place - 1] in known["wrappers_options"]
            skipped = is_value or word == "run" or re.match(r"[-\d]|\w+=", word)
            wrapped = program in known["wrappers"] or (wrapped and bool(skipped))
            if not wrapped:
                break


def _script_after(
    program: str, words: list[str], folder: str, is_file: Callable[[str], bool]
) -> Iterator[str]:
    for place, word in enumerate(words):
        if program in _SHELLS and re.fullmatch(r"-\w*c", word):
            yield from scripts_of("".join(words[place + 1 : place + 2]), folder, is_file)
            return
        if word in _known()["reading_options"]:
            return
        if is_file(path := posixpath.normpath(posixpath.join(folder, word))):
            yield path
            return


def _pathspecs(patterns: Iterable[str], magic: str, folder: str = "") -> Iterator[str]:
    """As in `.gitignore`, a pattern with no slash but at its end matches in any folder."""
    for pattern in (pattern.rstrip("/") for pattern in patterns):
        below = posixpath.join(re.sub(r"[*?[\\]", r"\\\g<0>", folder), pattern.lstrip("/"))
        path = posixpath.normpath(below) if "/" in pattern else f"**/{pattern}"
        if not path.startswith(".."):
            yield from (f":(top,glob{magic}){path}", f":(top,glob{magic}){path}/**")


@frozen
class Changed:
    #: The check's files that differ, from the root.
    paths: list[str]
    #: If all of those are tests or their helpers: the added tests, which may need them as they are now.
    new_tests: list[str]


async def changed(git: Git, job: JobSettings, cwd: str, old: str, new: str) -> Changed:
    """`git` is at the root, and the check runs in `cwd`."""
    if not (differences := await git.differences(old, new)):
        return Changed([], [])
    root, cwd, known = os.path.realpath(git.cwd), os.path.realpath(cwd), _known()
    folder = os.path.relpath(cwd, root)

    async def matching(*pathspecs: str) -> set[str]:
        options = ("-r", "-z", "--name-only", "--no-renames", "--ignore-submodules=none")
        return set(await git.fields("diff-tree", *options, old, new, "--", *pathspecs) if pathspecs else ())

    def is_file(path: str) -> bool:
        return os.path.relpath(path, root) in differences or os.path.isfile(path)

    scripts = list(scripts_of(job.until or "", cwd, is_file))
    named = {os.path.relpath(path, root) for path in (*scripts, *map(os.path.realpath, scripts))}
    named = (named & differences.keys()) | await matching(*_pathspecs(job.protect or (), "", folder))
    tests, helpers, settings = [
        await matching(*_pathspecs(known[kind], ",icase")) for kind in ("tests", "helpers", "settings")
    ]
    added = {path for path, difference in differences.items() if difference.old.mode == ABSENT}
    found = ((named | tests) - added) | helpers | settings
    found -= await matching(*_pathspecs(job.unprotect or (), "", folder))
    only_tests = found.isdisjoint(named | settings)
    return Changed(sorted(found), sorted((tests & added) - found - named) if only_tests else [])
