"""The process behind `glob` and `grep`. It never leaves the folder that it is given."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from .text import decode, excerpt

_MOST_RESULTS = 500
_FILE_BYTES = 8 * 1024 * 1024
_LINE_CHARACTERS = 300
#: `**` passes these by. A pattern can still name one.
_SKIPPED = {".git", ".hg", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".tox"}


def _expand_braces(pattern: str) -> list[str]:
    if (match := re.search(r"\{([^{}]*)\}", pattern)) is None:
        return [pattern]
    before, after = pattern[: match.start()], pattern[match.end() :]
    return [whole for choice in match[1].split(",") for whole in _expand_braces(before + choice + after)]


def _walk(folder: Path, patterns: set[tuple[str, ...]], root: Path) -> Iterator[Path]:
    """`patterns` is what is left of each pattern to match, from this folder down."""
    pending = list(patterns)
    while pending:
        if (pattern := pending.pop())[0] == "**":
            pending.append(pattern[1:] or ("*",))
            patterns = patterns | {pending[-1]}
    entries = []
    with suppress(OSError):
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    for entry in entries:
        path = Path(entry.path)
        rests = {p[1:] for p in patterns if p[0] != "**" and fnmatchcase(entry.name, p[0])}
        if () in rests and (not entry.is_symlink() or Path(os.path.realpath(path)).is_relative_to(root)):
            yield path
        if entry.is_dir(follow_symlinks=False):
            deep = {p for p in patterns if p[0] == "**" and entry.name not in _SKIPPED}
            if below := (rests - {()}) | deep:
                yield from _walk(path, below, root)


def _matches(path: Path, regex: re.Pattern[str]) -> Iterator[str]:
    with suppress(OSError):
        if (
            path.is_file()
            and path.stat().st_size <= _FILE_BYTES
            and "\0" not in (text := decode(path.read_bytes()))
        ):
            for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
                if match := regex.search(line):
                    start = 0 if match.end() <= _LINE_CHARACTERS else max(0, match.start() - 50)
                    yield f":{number}:{excerpt(line, start, _LINE_CHARACTERS)}"


def search(
    cwd: str, root: str, glob: str, regex: str | None = None, ignore_case: bool = False
) -> Iterator[str]:
    top = Path(root)
    patterns = {tuple(filter(None, pattern.split("/"))) or ("*",) for pattern in _expand_braces(glob)}
    compiled = None if regex is None else re.compile(regex, re.IGNORECASE if ignore_case else 0)
    for path in _walk(top, patterns, top) if top.is_dir() else [top]:
        name = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
        if compiled:
            yield from (name + match for match in _matches(path, compiled))
        else:
            yield name + "/" * path.is_dir()


def main(job: str) -> None:
    query = json.loads(job)
    if not Path(query["root"]).exists():
        sys.exit(f"{query['root']} does not exist.")
    found = list(islice(search(**query), _MOST_RESULTS + 1))
    if len(found) > _MOST_RESULTS:
        found[-1] = f"[There are more than {_MOST_RESULTS} results. Narrow the search.]"
    sys.stdout.buffer.write(("\n".join(found) or "Nothing matches.").encode(errors="replace"))


if __name__ == "__main__":
    main(sys.argv[1])
