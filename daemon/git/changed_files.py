"""Changes as a list of files, each with its hunks, so that a client need not parse a patch."""

import re
from collections.abc import Iterator

from ...protocol.limits import DIFF_BYTES, MIB
from ...protocol.methods import FileChange, FileChanges, Hunk
from ...protocol.text import scrub
from .command import ABSENT, split_fields
from .diffs import Comparison, line_counts

#: A list comes with the hunks of its first few small files. Any other file's have to be asked for.
_FIRST_FILES = 20
_SMALL_LINES = 500
_SMALL_BYTES = 64 * 1024
_FILE_BYTES = 4 * MIB

_STATUSES = {"A": "added", "D": "deleted", "R": "renamed", "T": "type_changed"}
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)\S* @@ ?(.*)")


def _read_files(fields: Iterator[str]) -> Iterator[FileChange]:
    """Read `--raw --numstat -z`: a record for each file, and then the counts for each."""
    records: dict[str, tuple[str, str, str]] = {}
    for field in fields:
        if field.startswith(":"):
            old_mode, new_mode, _, _, letters = field[1:].split()
            if letters[0] == "R":
                next(fields)
            records[next(fields)] = _STATUSES.get(letters[0], "modified"), old_mode, new_mode
            continue
        counts = line_counts(field)
        old_path, path = (None, counts["path"]) if counts["path"] else (next(fields), next(fields))
        status, old_mode, new_mode = records[path]
        yield {
            "path": path,
            "oldPath": old_path,
            "status": status,
            "oldMode": None if old_mode == ABSENT else old_mode,
            "newMode": None if new_mode == ABSENT else new_mode,
            "added": counts["added"],
            "removed": counts["removed"],
        }


def _read_hunks(patch: bytes, sections: int) -> list[Hunk]:
    """The hunks in the patch's first `sections`. A last line that was cut short is left out."""
    hunks: list[Hunk] = []
    in_hunk = False
    for line in patch.decode(errors="replace").split("\n")[:-1]:
        if line.startswith("diff --git "):
            in_hunk, sections = False, sections - 1
            if sections < 0:
                break
        elif start := _HUNK.match(line):
            in_hunk = True
            hunks.append(
                {"oldStart": int(start[1]), "newStart": int(start[2]), "heading": start[3], "lines": []}
            )
        elif in_hunk:
            hunks[-1]["lines"].append(line)
    return hunks


async def _hunks(comparison: Comparison, file: FileChange, most_bytes: int) -> tuple[list[Hunk], bool]:
    """The file's hunks, and whether they were cut short."""
    paths = [f":(literal){path}" for path in (file["oldPath"], file["path"]) if path]
    # Where a file has replaced a folder, its path also matches the folder's files, so skip to the file.
    options = "--find-renames", "--unified=3", f"--skip-to={file['path']}"
    outcome = await comparison.diff(*options, paths=paths, keep=most_bytes)
    # Git shows a change of type, as from a file to a link, as a deletion and then an addition.
    return _read_hunks(outcome.stdout, 2 if file["status"] == "type_changed" else 1), outcome.truncated


def _changed_lines(file: FileChange) -> int:
    return (file["added"] or 0) + (file["removed"] or 0)


async def changed_files(comparison: Comparison, path: str | None) -> FileChanges:
    """List every changed file, or only the one at `path`."""
    outcome = await comparison.diff("--find-renames", "--raw", "--numstat", "-z", keep=DIFF_BYTES)
    if outcome.truncated:
        raise comparison.git.failure("diff", outcome)
    listed = _read_files(iter(split_fields(outcome.stdout)))
    # A client knows a path that is not UTF-8 only in its scrubbed form.
    files = [file for file in listed if path in (None, scrub(file["path"]))]
    for file in files:
        if not _changed_lines(file):
            file["hunks"] = []
        elif path is not None:
            file["hunks"], file["truncated"] = await _hunks(comparison, file, _FILE_BYTES)
    small = [file for file in files if "hunks" not in file and _changed_lines(file) <= _SMALL_LINES]
    for file in small[:_FIRST_FILES]:
        hunks, truncated = await _hunks(comparison, file, _SMALL_BYTES)
        if not truncated:
            file["hunks"] = hunks
    return {"files": files, "base": comparison.base, "baseName": comparison.base_name, "unrecorded": []}
