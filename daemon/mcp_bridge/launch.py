"""The command line that runs a bridge."""

from pathlib import Path

from ...protocol.text import JsonObject, dumps
from ...providers.config.command import python_module_in_session


def command(settings: JsonObject) -> tuple[str, ...]:
    """`settings` has `socket`, `host` or `url`; `sessionId` or `outsider`; and perhaps `start`, a command."""
    return *python_module_in_session(__name__.rpartition(".")[0]), dumps(settings)


def server_for(socket: Path, session_id: str) -> JsonObject:
    """A session's MCP server, as ACP describes one. It needs nothing from the agent's environment."""
    program, *arguments = command({"socket": str(socket), "sessionId": session_id})
    return {"name": "turnkeeper", "command": program, "args": arguments, "env": []}
