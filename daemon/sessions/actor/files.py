"""A session's private folder, for what must stay out of the journal.

MCP servers' settings hold keys, and are needed again at each start. Agents may keep files here too.
"""

from contextlib import suppress
from pathlib import Path

import trio

from ....protocol.errors import StorageError
from ....protocol.text import JsonObject, dumps, loads
from ....providers.sandbox import gate
from ...git.checkout_files import remove_tree
from ...sandbox.box import folder_of
from ...system.home_files import write_atomically

MCP_SERVERS = "mcp-servers.json"


async def store(path: Path, value: object) -> None:
    def write() -> None:
        path.parent.mkdir(0o700, exist_ok=True)
        write_atomically(path, dumps(value))

    try:
        await trio.to_thread.run_sync(write)
    except OSError as exc:
        raise StorageError(f"The session's settings could not be stored ({exc}). Check the disk.") from exc


def load_mcp_servers(folder: Path) -> list[JsonObject]:
    try:
        servers: list[JsonObject] = loads((folder / MCP_SERVERS).read_text("utf-8"))
    except (OSError, ValueError) as exc:
        raise StorageError(f"The session's MCP settings cannot be read ({exc}). Check the disk.") from exc
    return servers


async def remove(folder: Path) -> None:
    if folder.exists():  # noqa: ASYNC240 - most sessions have none, and need no thread
        with suppress(OSError):  # A sandbox's home may hold read-only folders.
            async with gate.emptied(folder_of(folder)):
                await trio.to_thread.run_sync(remove_tree, folder)
