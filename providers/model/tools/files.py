"""`read`, `write` and `edit`."""

import base64
import codecs
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

import trio

from ....protocol.text import JsonObject
from ...redaction import PLACEHOLDER
from ...shapes import diff_content, image_type
from ..content import IMAGE_CHARACTERS, RESULT_CHARACTERS, image
from ..history import Content, Text
from .endings import Lines
from .placeholder import PlaceholderGuard
from .save import save
from .text import decode, excerpt
from .tool import Action, Tool, ToolError, describe, resolve, shown

_PATH = ("string", "The file, relative to the working directory or absolute.")
_LINES = 2000
_LINE_CHARACTERS = 2000
_WHOLE_DIFF_CHARACTERS, _CONTEXT_LINES = 16 * 1024, 3
#: A file is held in memory whole, and twice over in an edit's diff.
_FILE_BYTES = 8 * 1024 * 1024
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as exc:
        raise ToolError(f"{path}: {exc.strerror}.") from None


def _check_not_relinked(path: Path) -> None:
    if Path(os.path.realpath(path)) != path:
        raise ToolError(f"{path} has become a link to somewhere else since it was checked. Try again.")


def _read_bytes(path: Path) -> bytes:
    """Reads one byte past the limit, so that the caller can tell that a file is too large."""
    with _explained(path):
        _check_not_relinked(path)
        # Opening a named pipe or a device could block for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            what = "a directory; use glob" if path.is_dir() else "not a regular file"
            raise ToolError(f"{path} is {what}.")
        with path.open("rb") as file:
            return file.read(_FILE_BYTES + 1)


def _read(path: Path, offset: int, limit: int) -> Sequence[Content]:
    data = _read_bytes(path)
    if image_type(data):
        return [image(base64.b64encode(data[:IMAGE_CHARACTERS]).decode())]
    if len(data) > _FILE_BYTES:
        raise ToolError(f"{path} is larger than 8 MiB. Use grep, or a command such as `tail`.")
    if "\0" in (text := decode(data)):
        raise ToolError(f"{path} is a binary file.")
    lines = text.removesuffix("\n").split("\n") if text else []
    page, room = [], RESULT_CHARACTERS - 200
    for number, line in enumerate(lines[offset - 1 : offset - 1 + limit], offset):
        entry = f"{number}\t{excerpt(line, 0, _LINE_CHARACTERS)}"
        if (room := room - len(entry) - 1) < 0:
            break
        page.append(entry)
    if not page or (following := offset + len(page)) <= len(lines):
        page.append(f"[The file has {len(lines)} lines.{f' Go on with offset {following}.' if page else ''}]")
    return [Text("\n".join(page))]


def _prepare_read(cwd: Path, arguments: JsonObject) -> Action:
    path = resolve(cwd, arguments["path"])
    read = partial(_read, path, max(1, arguments.get("offset", 1)), max(1, arguments.get("limit", _LINES)))
    run = partial(trio.to_thread.run_sync, read, abandon_on_cancel=True)
    return Action(f"Read {shown(cwd, path)}", "read", run, not path.is_relative_to(cwd), path)


def _contents(path: Path) -> tuple[str | None, str]:
    """The file's exact text, with its byte-order mark and line endings, or None; and its encoding."""
    if not os.path.lexists(path):
        return None, "utf-8"
    if len(data := _read_bytes(path)) > _FILE_BYTES:
        raise ToolError(f"{path} is larger than 8 MiB. Change it with a command.")
    # UTF-32's mark begins with UTF-16's.
    encoding = "utf-8" if data.startswith(codecs.BOM_UTF32_LE) else _ENCODINGS.get(data[:2], "utf-8")
    try:
        return data.decode(encoding), encoding
    except UnicodeDecodeError:
        raise ToolError(f"{path} is not UTF-8, and would be damaged. Change it with a command.") from None


def _replace(path: Path, old: str | None, new: str, encoding: str) -> Sequence[Content]:
    _check_not_relinked(path)
    if _contents(path) != (old, encoding):
        raise ToolError(f"{path} has changed since this was approved, and was left alone. Read it again.")
    with _explained(path):
        if old is not None and not os.access(path, os.W_OK):
            raise ToolError(f"{path} is read-only.")
        save(path, new.encode(encoding))
    return [Text(f"{'Created' if old is None else 'Changed'} {path}.")]


def _written(old: str | None, arguments: JsonObject) -> str:
    return Lines.of(old or "").rewritten(arguments["content"])


def _edited(guard: PlaceholderGuard, old: str | None, arguments: JsonObject) -> str:
    if old is None:
        raise ToolError("There is no such file. Use write to create it.")
    lines = Lines.of(old)
    target, replacement = lines.as_shown(arguments["old_string"]), lines.as_shown(arguments["new_string"])
    if not target or target == replacement:
        raise ToolError(
            "`old_string` must not be empty, and must differ from `new_string` in more than line endings."
        )
    if not (count := lines.text.count(target)):
        advice = "Read it, and quote it exactly, without line numbers."
        if PLACEHOLDER in target:
            advice = f"`{PLACEHOLDER}` stands for a secret, so quote only the text before or after it."
        raise ToolError(f"`old_string` is not in the file. {advice}")
    if count > 1 and not arguments.get("replace_all"):
        raise ToolError(f"`old_string` is in the file {count} times. Quote more of it, or set `replace_all`.")
    new = lines.replaced(target, replacement)
    guard.check_edit(old, new, target)
    return new


def _diff(path: Path, old: str | None, new: str) -> JsonObject:
    """Build an edit's diff. For a large file, keep only the changed lines and a few around them."""
    if old is not None and len(old) > _WHOLE_DIFF_CHARACTERS:
        before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)

        def alike(one: list[str], other: list[str]) -> int:
            same = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
            return max(0, sum(1 for _ in same) - _CONTEXT_LINES)

        head = alike(before, after)
        tail = alike(before[head + _CONTEXT_LINES :][::-1], after[head + _CONTEXT_LINES :][::-1])
        old, new = ("".join(lines[head : len(lines) - tail]) for lines in (before, after))
    return diff_content(str(path), old, new)


def _prepare_change(
    verb: str,
    change: Callable[[str | None, JsonObject], str],
    cwd: Path,
    guard: PlaceholderGuard,
    arguments: JsonObject,
) -> Action:
    path = resolve(cwd, arguments["path"])
    title = f"{verb} {shown(cwd, path)}"
    try:
        old, encoding = _contents(path)
        new = change(old, arguments)
        guard.check_change(old or "", new)
    except ToolError as exc:
        if path.is_relative_to(cwd):
            raise
        error = exc

        # Delay the error until approval: even "not in the file" reveals something of an outside file.
        async def fail() -> Sequence[Content]:
            raise error

        return Action(title, "edit", fail, path=path)
    run = partial(trio.to_thread.run_sync, _replace, path, old, new, encoding)
    return Action(title, "edit", run, path=path, diff=_diff(path, old, new))


def tools(cwd: Path, guard: PlaceholderGuard) -> list[Tool]:
    read = describe(
        "read",
        "Read a text file, with line numbers, or look at an image.",
        path=_PATH,
        offset=("integer?", "The first line to show, counted from 1."),
        limit=("integer?", "How many lines to show."),
    )
    write = describe(
        "write", "Create a file, or replace all of it.", path=_PATH, content=("string", "The whole new text.")
    )
    edit = describe(
        "edit",
        "Replace exact text in a file.",
        path=_PATH,
        old_string=("string", "The text to replace. It must occur once, unless replace_all is set."),
        new_string=("string", "The text to put in its place."),
        replace_all=("boolean?", "Replace every occurrence."),
    )
    return [
        Tool(read, partial(_prepare_read, cwd)),
        Tool(write, partial(_prepare_change, "Write", _written, cwd, guard)),
        Tool(edit, partial(_prepare_change, "Edit", partial(_edited, guard), cwd, guard)),
    ]
