"""What an editor is told before it has a session: what the agent can do, and which sessions there are."""

import os
from contextlib import suppress
from datetime import UTC, datetime

from ....protocol import acp
from ....protocol.errors import NotFound, StorageError
from ....protocol.methods import Session, SessionList
from ....protocol.text import JsonObject
from ....protocol.version import VERSION
from ...sessions.api import Sessions
from . import requests

_PAGE_SESSIONS = 50


async def _latest_inputs(sessions: Sessions, provider: str | None) -> tuple[list[str], list[str]]:
    latest, _ = await sessions.describe.listing(SessionList(provider or "", archived=True, limit=20))
    for session in latest:
        with suppress(NotFound, StorageError):
            if (profile := sessions.state(session.session_id).profile).accepts:
                return profile.accepts, profile.mcp_transports
    return [], []


async def introduction(sessions: Sessions, provider: str | None) -> JsonObject:
    """The reply to `initialize`. No agent is started, so this offers what the latest session took."""
    accepts, transports = await _latest_inputs(sessions, provider)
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
        "_meta": acp.STEERING_SUPPORTED,
    }


def fitted(prompt: list[JsonObject], accepts: list[str] | None) -> list[JsonObject]:
    """Turn attached files into text or links, for an agent that does not take embedded resources."""

    def plain(resource: JsonObject) -> JsonObject:
        uri = resource["uri"]
        if "blob" in resource:
            return {"type": "resource_link", "uri": uri, "name": uri.rpartition("/")[2] or uri}
        return acp.text_block(f"The contents of {uri}:\n\n{resource['text']}")

    if accepts is None or "resource" in accepts:
        return prompt
    return [plain(block["resource"]) if block["type"] == "resource" else block for block in prompt]


def _summary(session: Session) -> JsonObject:
    updated = datetime.fromtimestamp(session.last_active or session.created, UTC)
    return acp.given(
        sessionId=session.session_id,
        cwd=session.cwd,
        title=session.title or session.opening,
        updatedAt=updated.strftime("%Y-%m-%dT%H:%M:%SZ"),
    )


async def listing(sessions: Sessions, provider: str | None, request: requests.List) -> JsonObject:
    cwd = request.cwd and os.path.expanduser(request.cwd)  # noqa: PTH111, ASYNC240
    found, cursor = await sessions.describe.listing(
        SessionList(provider, cwd, cursor=request.cursor, limit=_PAGE_SESSIONS)
    )
    return acp.given(sessions=list(map(_summary, found)), nextCursor=cursor)
