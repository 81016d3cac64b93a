"""A session's private folder, for what must stay out of the journal.

MCP servers' settings hold keys, and are needed again at each start. Agents may keep files here too.
"""

from contextlib import suppress
from pathlib import Path

import trio

from ....protocol.errors import Refused, StorageError
from ....protocol.text import JsonObject, dumps, loads
from ....providers.sandbox import gate
from ...git.checkout_files import remove_tree
from ...sandbox.box import folder_of
from ...system.home_files import write_atomically

_MCP_SERVERS = "mcp-servers.json"


def _failed(exc: Exception) -> Refused:
    return StorageError(f"The session's MCP settings failed ({exc}). Check the disk.")


async def store_mcp_servers(folder: Path, servers: list[JsonObject]) -> None:
    def store() -> None:
        folder.mkdir(0o700, exist_ok=True)
        write_atomically(folder / _MCP_SERVERS, dumps(servers))

    try:
        await trio.to_thread.run_sync(store)
    except OSError as exc:
        raise _failed(exc) from exc


def load_mcp_servers(folder: Path) -> list[JsonObject]:
    try:
        servers: list[JsonObject] = loads((folder / _MCP_SERVERS).read_text("utf-8"))
    except (OSError, ValueError) as exc:
        raise _failed(exc) from exc
    return servers


async def remove(folder: Path) -> None:
    if folder.exists():  # noqa: ASYNC240 - most sessions have none, and need no thread
        with suppress(OSError):  # A sandbox's home may hold read-only folders.
            async with gate.emptied(folder_of(folder)):
                await trio.to_thread.run_sync(remove_tree, folder)
