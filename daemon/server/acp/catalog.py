"""What an editor is told before it has a session: what the agent can do, and which sessions there are."""

from contextlib import suppress
from datetime import UTC, datetime

import trio

from ....protocol import acp, events
from ....protocol.errors import Refused
from ....protocol.methods import SessionList
from ....protocol.text import JsonObject, clip
from ....protocol.version import VERSION
from ...sessions.core.state import Profile
from ...sessions.supervisor import Damaged, Supervisor
from ...store.journal import Journal
from . import requests, shapes

_PAGE_SESSIONS = 50
_TITLE_CHARACTERS = 80


def _latest_profile(supervisor: Supervisor, provider: str | None) -> Profile | None:
    wanted = SessionList(provider or "", archived=True, limit=20)
    for session_id, _ in supervisor.resources.journal.sessions(wanted):
        with suppress(Damaged):
            if (profile := supervisor.state(session_id).profile).accepts:
                return profile
    return None


def introduction(supervisor: Supervisor, provider: str | None) -> JsonObject:
    """No agent is started for this, so it promises only what the provider's latest session could do."""
    profile = _latest_profile(supervisor, provider)
    accepts, transports = (profile.accepts or [], profile.mcp_transports) if profile else ([], [])
    title = f"Turnkeeper ({provider})" if provider else "Turnkeeper"
    return {
        "protocolVersion": acp.VERSION,
        "agentInfo": {"name": "turnkeeper", "title": title, "version": VERSION},
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {
                "image": "image" in accepts,
                "audio": "audio" in accepts,
                "embeddedContext": True,
            },
            "mcpCapabilities": {name: name in transports for name in ("http", "sse")},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
        },
        "authMethods": [],
    }


def fitted(prompt: list[JsonObject], accepts: list[str] | None) -> list[JsonObject]:
    """Editors attach files as embedded resources. Any agent can take those as text, or as a link."""

    def plain(resource: JsonObject) -> JsonObject:
        uri = resource["uri"]
        if "blob" in resource:
            return {"type": "resource_link", "uri": uri, "name": uri.rpartition("/")[2] or uri}
        return acp.text_block(f"The contents of {uri}:\n\n{resource['text']}")

    if accepts is None or "resource" in accepts:
        return prompt
    return [plain(block["resource"]) if block["type"] == "resource" else block for block in prompt]


def _first_words(journal: Journal, session_id: str) -> str | None:
    for event in journal.page(session_id, limit=20).events():
        match event.body:
            case events.TurnQueued(prompt):
                texts = [block["text"] for block in prompt if block["type"] == "text"]
            case events.Message("user", _, {"text": str(text)}):
                texts = [text]
            case _:
                continue
        return clip(" ".join(" ".join(texts)[:1000].split()), _TITLE_CHARACTERS) or None
    return None


def _summary(supervisor: Supervisor, session_id: str) -> JsonObject:
    journal, profile = supervisor.resources.journal, supervisor.state(session_id).profile
    latest = journal.page(session_id, limit=1, backwards=True).events()
    updated = datetime.fromtimestamp(max([profile.created, *(event.time for event in latest)]), UTC)
    return shapes.given(
        sessionId=session_id,
        cwd=profile.cwd,
        title=profile.shown_title or _first_words(journal, session_id),
        updatedAt=updated.isoformat(timespec="seconds").replace("+00:00", "Z"),
    )


async def listing(supervisor: Supervisor, provider: str | None, request: requests.List) -> JsonObject:
    wanted = SessionList(provider, request.cwd, cursor=request.cursor, limit=_PAGE_SESSIONS + 1)
    rows = supervisor.resources.journal.sessions(wanted)
    sessions = []
    for session_id, _ in rows[:_PAGE_SESSIONS]:
        with suppress(Refused):  # It is damaged, or has just been deleted.
            sessions.append(_summary(supervisor, session_id))
        await trio.lowlevel.checkpoint()
    more = {"nextCursor": rows[-1][1]} if len(rows) > _PAGE_SESSIONS else {}
    return {"sessions": sessions, **more}
