"""The process behind `glob` and `grep`. It never leaves the folder that it is given."""

import json
import math
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import wcmatch.glob

from .text import decode, excerpt

_MOST_RESULTS = 500
_FILE_BYTES = 8 * 1024 * 1024
_LINE_CHARACTERS = 300
#: `**` does not enter these folders. A pattern can still name them.
_SKIPPED = {".git", ".hg", ".venv", "venv", "node_modules", "__pycache__", ".mypy_cache", ".tox"}
_FLAGS = wcmatch.glob.BRACE | wcmatch.glob.GLOBSTAR | wcmatch.glob.DOTGLOB | wcmatch.glob.EXTGLOB
_SPECIAL = re.compile(r"\\.|(?P<brackets>\[[!^]?\]?(?:\[[^/\[\]]*\]|[^/\]])*\])|(?P<extended>[()|])")


def _with_literal_brackets(pattern: str) -> str:
    """Let `[id]` match that very text, as in `app/[id]/page.tsx`, as well as one of its characters."""

    def rewrite(match: re.Match[str]) -> str:
        if match["brackets"]:
            return f"@({match[0]}|{wcmatch.glob.escape(match[0])})"
        # The extended syntax is on only for the line above. In a pattern, `(group)` is a folder's name.
        return f"\\{match[0]}" if match["extended"] else match[0]

    return _SPECIAL.sub(rewrite, pattern)


def _find(root: Path, pattern: str) -> Iterator[Path]:
    """Yields the matches in order. `iglob` would read the skipped folders, and follow `*/..` out of root."""
    pattern = _with_literal_brackets(pattern)
    wanted = wcmatch.glob.compile(pattern, flags=_FLAGS)
    folders = [pattern[: slash.start()] for slash in re.finditer(r"(?<!\*\*)/", pattern)]
    named = wcmatch.glob.compile(folders, flags=_FLAGS)

    def walk(folder: str, depth: float) -> Iterator[Path]:
        with suppress(OSError):
            for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
                path = folder + entry.name
                outside = entry.is_symlink() and not Path(os.path.realpath(entry)).is_relative_to(root)
                if wanted.match(path) and not outside:
                    yield root / path
                skipped = entry.name in _SKIPPED and not named.match(path)
                if depth and not skipped and entry.is_dir(follow_symlinks=False):
                    yield from walk(f"{path}/", depth - 1)

    return walk("", math.inf if "**" in pattern else pattern.count("/"))


def _matches(path: Path, regex: re.Pattern[str]) -> Iterator[str]:
    with suppress(OSError):
        searchable = path.is_file() and path.stat().st_size <= _FILE_BYTES
        if searchable and "\0" not in (text := decode(path.read_bytes())):
            for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
                if match := regex.search(line):
                    start = 0 if match.end() <= _LINE_CHARACTERS else max(0, match.start() - 50)
                    yield f":{number}:{excerpt(line, start, _LINE_CHARACTERS)}"


def search(
    cwd: str,
    root: str,
    glob: str,
    regex: str | None = None,
    ignore_case: bool = False,
    hidden: Sequence[str] = (),
) -> Iterator[str]:
    top, guarded = Path(root), re.compile("|".join(f"(?:{one})" for one in hidden), re.DOTALL)
    compiled = None if regex is None else re.compile(regex, re.IGNORECASE if ignore_case else 0)
    for path in _find(top, glob.strip("/") or "*") if top.is_dir() else [top]:
        if hidden and (guarded.fullmatch(str(path)) or guarded.fullmatch(os.path.realpath(path))):
            continue
        name = str(path.relative_to(cwd) if path.is_relative_to(cwd) else path)
        if compiled:
            yield from (name + match for match in _matches(path, compiled))
        else:
            yield name + "/" * path.is_dir()


def main(job: str, *hidden: str) -> None:
    query = json.loads(job)
    if not Path(query["root"]).exists():
        sys.exit(f"{query['root']} does not exist.")
    found = list(islice(search(**query, hidden=hidden), _MOST_RESULTS + 1))
    if len(found) > _MOST_RESULTS:
        found[-1] = f"[There are more than {_MOST_RESULTS} results. Narrow the search.]"
    sys.stdout.buffer.write(("\n".join(found) or "Nothing matches.").encode(errors="replace"))


if __name__ == "__main__":
    main(*sys.argv[1:])
