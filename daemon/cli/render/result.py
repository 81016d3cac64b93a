"""`--result-json`: gathers a run's events into one object, for scripts."""

import codecs
import re
from pathlib import PurePosixPath

from ....protocol import events
from ....protocol.convert import to_json
from ....protocol.text import JsonObject
from ....protocol.transcript import edited_paths, text_of
from . import asking
from .display import Display

_SECTION = re.compile(r"^(?=diff --git )", re.MULTILINE)
_PATH = re.compile(r'\Adiff --git "?a/(.*?)"? "?b/\1"?$|^(?:rename|copy) to "?(.*?)"?$', re.MULTILINE)


def _by_file(patch: str) -> dict[str, str]:
    files = {}
    for section in _SECTION.split(patch):
        if found := _PATH.search(section):
            # git writes unusual characters in a path as C escapes of their bytes.
            raw = codecs.decode((found[1] or found[2]).encode(), "unicode_escape").encode("latin-1")
            files[raw.decode(errors="replace")] = section
    return files


def differing_files(before: str, after: str) -> set[str]:
    """The files whose part differs between two patches against the same base."""
    return {path for path, _ in _by_file(before).items() ^ _by_file(after).items()}


class ResultDisplay(Display):
    """Keeps the agent's answer off stdout. Tool calls and notices still go to stderr."""

    def __init__(self) -> None:
        super().__init__(transcript=False)
        self._ending: JsonObject = {"outcome": None, "reason": None, "stopReason": None, "error": None}
        self._turns = 0
        #: The id and the text of the agent's latest message. Text after a tool call begins a new one.
        self._answer: tuple[str | None, list[str]] = None, []
        self._edited: set[str] = set()
        self._denials: list[JsonObject] = []

    def _say(self, text: str) -> None:
        pass

    def show(self, event: events.Event) -> None:
        match body := event.body:
            case events.Message("agent", message_id, content):
                if message_id != self._answer[0]:
                    self._answer = message_id, []
                self._answer[1].append(text_of(content))
            case events.Tool(status=str()) if body.tool_id not in self._tools:
                self._answer = None, self._answer[1]
            case events.TurnEnded(outcome, stop_reason=stop_reason, error=error):
                self._turns += body.delivered
                reason = error.reason if error else "cut_short" if body.cut_short else None
                self._ending = {"outcome": outcome, "reason": reason, "stopReason": stop_reason}
                self._ending["error"] = error and to_json(error)
            case events.JobEnded(_, outcome, reason):
                self._ending |= {"outcome": outcome, "reason": reason}
        super().show(event)

    def _tool_closed(self, tool: events.Tool, seconds: float) -> None:
        super()._tool_closed(tool, seconds)
        if tool.status == "completed":
            self._edited.update(edited_paths(tool.kind, tool.content or (), tool.locations or ()))

    def _resolved(self, request: events.ApprovalRequested, resolved: events.ApprovalResolved) -> None:
        super()._resolved(request, resolved)
        if any(o["optionId"] == resolved.option_id and asking.rejects(o) for o in request.options):
            call = {"title": request.title, "kind": request.kind, "rawInput": request.raw_input}
            self._denials.append({"approvalId": request.approval_id, **call, "by": resolved.by})

    def result(self, session: JsonObject, seen_by_git: set[str]) -> JsonObject:
        """`seen_by_git` has paths from the repository's root. Tools add the files that git does not show."""
        cwd, files = PurePosixPath(session["cwd"]), set(seen_by_git)
        for path in (cwd / edited for edited in self._edited):
            if seen_by_git.isdisjoint("/".join(path.parts[start:]) for start in range(len(path.parts))):
                files.add(str(path.relative_to(cwd) if path.is_relative_to(cwd) else path))
        return {
            **self._ending,
            "text": "".join(self._answer[1]),
            "turns": self._turns,
            "provider": session["provider"],
            "usage": session["usage"],
            "filesChanged": sorted(files),
            "denials": self._denials,
        }
