"""Reads Claude Code's transcripts, since its protocol can neither list nor replay them. Blocking.

A transcript is a file of JSON lines, `projects/FOLDER/ID.jsonl`. Its format is not documented, so whatever
is not recognised is skipped.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from attrs import evolve

from ...protocol import acp, events
from ...protocol.convert import to_json
from ...protocol.limits import MIB
from ...protocol.text import JsonObject, dumps, loads, shorten
from ...protocol.transcript import text_of
from ..claude import tools
from ..shapes import text_content
from ..translation.common import field
from . import MOST_LISTED, Conversation

#: Claude cuts a longer folder name here, and adds a hash.
_LONGEST_FOLDER = 200
#: How much of a transcript is read for a listing, at each end, and how much of its end for the history.
_LISTING_BYTES, _HISTORY_BYTES = MIB // 4, 64 * MIB
#: The history is stored in one commit, which other sessions wait for.
_MOST_EVENTS, _MOST_CHARACTERS = 2000, 4 * MIB
_MESSAGE_CHARACTERS, _OUTPUT_CHARACTERS = 100_000, 4000
#: The fields that hold a title, the most deliberate first.
_TITLES = ("customTitle", "aiTitle", "summary")
#: Claude records these notes of its own as if the user had typed them.
_NOT_TYPED = re.compile(
    r"\s*(<(system-reminder|local-command-\w+|task-notification|bash-std\w+)>|\[Request interrupted by user)"
)


def _projects(env: Mapping[str, str], cwd: str) -> Path:
    home = env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude")
    return Path(cwd, home, "projects")


def _folders_of(env: Mapping[str, str], cwd: str) -> list[Path]:
    # Claude replaces each UTF-16 unit, and so puts two dashes for an emoji.
    name = re.sub(r"[^a-zA-Z0-9]", lambda odd: "-" * (1 + (odd[0] > "\uffff")), os.path.realpath(cwd))
    pattern = name if len(name) <= _LONGEST_FOLDER else f"{name[:_LONGEST_FOLDER]}-*"
    return list(_projects(env, cwd).glob(pattern))


def _entries(path: Path, last_bytes: int | None = None) -> Iterator[JsonObject]:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - last_bytes) if last_bytes else 0)
        for line in file:
            with suppress(ValueError):  # The first line may be cut, and the last half written.
                entry = loads(line.decode("utf-8-sig", "replace"))
                if isinstance(entry, dict) and not entry.get("isSidechain"):
                    yield entry


def _blocks(entry: JsonObject) -> list[JsonObject]:
    if entry.get("type") not in ("user", "assistant"):
        return []
    content = acp.dig(entry, "message", "content")
    return [acp.text_block(content)] if isinstance(content, str) else list(acp.objects(content))


def _typed(entry: JsonObject) -> str:
    """What the user typed, if the entry is a prompt."""
    if entry.get("type") != "user" or entry.get("isMeta") or entry.get("isCompactSummary"):
        return ""
    texts = (text_of(block) for block in _blocks(entry) if block.get("type") != "tool_result")
    text = "\n".join(text for text in texts if not _NOT_TYPED.match(text))
    if text.startswith("<command-"):
        return " ".join(re.findall(r"<command-(?:name|args)>([^<]*)", text)).strip()
    return text


def _describe(path: Path) -> Conversation | None:
    cwd = title = None
    with suppress(OSError):
        for entry in islice(_entries(path), 100):
            cwd = cwd or field(entry, "cwd", str)
            if title := _typed(entry):
                break
        ending = list(_entries(path, _LISTING_BYTES))
        named = (field(entry, name, str) for name in _TITLES for entry in reversed(ending))
        if cwd:  # A file with no message is no conversation.
            return Conversation(
                path.stem, cwd, next(filter(None, named), title or None), path.stat().st_mtime
            )
    return None


def _modified(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0


def conversations(env: Mapping[str, str], cwd: str) -> list[Conversation]:
    paths = [path for folder in _folders_of(env, cwd) for path in folder.glob("*.jsonl")]
    found = filter(None, map(_describe, sorted(paths, key=_modified, reverse=True)))
    # Directories such as `a-b` and `a/b` share a folder.
    here = os.path.realpath(cwd)
    return list(islice((one for one in found if os.path.realpath(one.cwd or "") == here), MOST_LISTED))


def _transcript(env: Mapping[str, str], cwd: str, id: str) -> Path | None:
    """The conversation's file, in this directory's folder or else in any other."""
    if re.fullmatch(r"[\w-]{1,100}", id):
        folders = [*_folders_of(env, cwd), *_projects(env, cwd).glob("*")]
        return next((path for folder in folders if os.path.isfile(path := folder / f"{id}.jsonl")), None)  # noqa: PTH113
    return None


def find(env: Mapping[str, str], cwd: str, id: str) -> Conversation | None:
    return _describe(path) if (path := _transcript(env, cwd, id)) else None


def _current_branch(entries: list[JsonObject]) -> list[JsonObject]:
    """Leave out what a rewind has abandoned. Entries form a tree, whose live branch has the last message."""
    by_id = {id: entry for entry in entries if (id := field(entry, "uuid", str))}
    branch: dict[str, JsonObject] = {}
    id = next((id for id in reversed(by_id) if _blocks(by_id[id])), None)
    while id in by_id and id not in branch:
        branch[id] = entry = by_id[id]
        id = field(entry, "parentUuid", str) or field(entry, "logicalParentUuid", str)
    # Parallel tool calls fork the tree too, though they belong to one message.
    messages = {field(entry.get("message"), "id", str) for entry in branch.values()} - {None}
    return [e for id, e in by_id.items() if id in branch or field(e.get("message"), "id", str) in messages]


def _bodies(entries: list[JsonObject], cwd: str) -> Iterator[events.Message | events.Tool]:
    results = {
        field(block, "tool_use_id", str): block
        for entry in entries
        for block in _blocks(entry)
        if block.get("type") == "tool_result"
    }
    for number, entry in enumerate(_current_branch(entries)):
        if typed := _typed(entry):
            yield events.Message(
                "user", f"imported-{number}", acp.text_block(shorten(typed, _MESSAGE_CHARACTERS))
            )
        if entry.get("type") != "assistant" or acp.dig(entry, "message", "model") == "<synthetic>":
            continue
        for place, block in enumerate(_blocks(entry)):
            id = f"imported-{number}-{place}"
            match block:
                case {"type": "text", "text": str(text)} if text:
                    yield events.Message("agent", id, acp.text_block(shorten(text, _MESSAGE_CHARACTERS)))
                case {"type": "tool_use", "id": str(ref), "name": str(name), "input": dict(given)}:
                    yield _call(events.Tool(tool_id=id, **tools.describe(name, given, cwd)), results.get(ref))


def _call(call: events.Tool, result: JsonObject | None) -> events.Tool:
    if result is None:
        return evolve(call, status="cancelled")
    if call.content and not result.get("is_error"):
        return evolve(call, status="completed")  # An edit's diff says more than its result.
    blocks = _blocks({"type": "user", "message": result})
    output = shorten("\n".join(map(text_of, blocks)), _OUTPUT_CHARACTERS)
    status = "failed" if result.get("is_error") else "completed"
    return evolve(call, status=status, content=[text_content(output)] if output else None)


def _latest(bodies: Iterable[events.Body], *, is_whole: bool) -> list[events.Body]:
    kept: list[events.Body] = []
    room = _MOST_CHARACTERS
    for body in reversed(list(bodies)):
        room -= len(dumps(to_json(body)))
        if room < 0 or len(kept) == _MOST_EVENTS:
            is_whole = False
            break
        kept.append(body)
    if not is_whole:
        title = "The start of this conversation is not shown. The agent still has it"
        kept.append(events.Notice("info", title, code="import_shortened"))
    return kept[::-1]


def history(env: Mapping[str, str], cwd: str, id: str) -> list[events.Body]:
    """The conversation's prompts, answers and tool calls. Empty if its transcript cannot be read."""
    with suppress(OSError):
        if path := _transcript(env, cwd, id):
            bodies = _bodies(list(_entries(path, _HISTORY_BYTES)), cwd)
            return _latest(bodies, is_whole=path.stat().st_size <= _HISTORY_BYTES)
    return []
