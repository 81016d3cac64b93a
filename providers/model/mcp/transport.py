"""What the two ways of reaching an MCP server have in common."""

from collections.abc import Callable
from typing import TypeAlias

from ....protocol import jsonrpc
from ..peer import Answer

#: In a request's `_meta`. Only revisions with no handshake, from 2026-07-28 on, have it.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
UNSUPPORTED_VERSION = -32022
#: How long a server has to end its session. The agent's own grace, when it is stopped, is not much longer.
EXIT_SECONDS = 1

OnNotification: TypeAlias = Callable[[jsonrpc.Notification], None]


def cancelled(id: jsonrpc.Id) -> jsonrpc.Notification:
    return jsonrpc.Notification("notifications/cancelled", {"requestId": id})


def reply_to(request: jsonrpc.Request) -> Answer:
    if request.method == "ping":
        return jsonrpc.Success(request.id, {})
    return jsonrpc.Failure(request.id, jsonrpc.METHOD_NOT_FOUND, "Method not found")
