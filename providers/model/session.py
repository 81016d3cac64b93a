"""One conversation: its log, its tools and its model, put together."""

from pathlib import Path

import trio

from ...protocol.text import JsonObject
from ..shapes import select
from .apis.reply import ToolSpec
from .client import Client
from .content import Finisher, from_block
from .context import Context
from .dispatch import Dispatcher
from .endpoint import Endpoint
from .errors import Fault
from .history import Result, User
from .instructions import system_prompt
from .log import Log
from .mcp.server import Server
from .repair import repair
from .settings import Settings
from .tools import files, search, shell
from .tools.placeholder import PlaceholderGuard
from .turn import Turn

#: OpenAI rejects a request with more.
_MOST_TOOLS = 128


class Session:
    def __init__(
        self, settings: Settings, endpoint: Endpoint, log: Log, cwd: Path, client: Client, finish: Finisher
    ) -> None:
        self.model = settings.model
        self._settings = settings
        self._log = log
        self._cwd = cwd = cwd.resolve()
        self._client = client
        self._finish = finish
        timeout = settings.tool_timeout
        guard = PlaceholderGuard(finish.redact, log)
        built_in = [*files.tools(cwd, guard), *search.tools(cwd, timeout), shell.tool(cwd, timeout)]
        self._tools = {tool.spec.name: tool for tool in built_in}
        self._built_in = built_in
        self._servers: list[Server] = []
        self._surplus = 0
        context = Context(settings, endpoint, log, client, finish)
        self._turn = Turn(settings, log, context, Dispatcher(self._tools, log, client, finish), client)

    def options(self) -> list[JsonObject]:
        configured = dict.fromkeys(filter(None, [self._settings.model]))
        return [select("model", "Model", self.model, configured, any_value=True)]

    def pick_up(self) -> None:
        """Close the calls that the last process left open. The log's file is not changed."""
        written = set(map(id, self._log.history))
        self._log.history = repair(self._log.history, self._log.started, self._finish)
        for item in self._log.history:
            if isinstance(item, Result) and item.synthetic and id(item) not in written:
                self._client.result(item)

    async def connect(self, servers: list[JsonObject], nursery: trio.Nursery) -> None:
        """Connect to the MCP servers. If a server fails, send a notice and go on without its tools."""
        timeout, notice = self._settings.tool_timeout, self._client.notice
        self._servers = [Server(settings, self._cwd, timeout, nursery, notice) for settings in servers]
        async with trio.open_nursery() as starting:
            for server in self._servers:
                starting.start_soon(server.start)

    async def disconnect(self) -> None:
        async with trio.open_nursery() as closing:
            for server in self._servers:
                closing.start_soon(server.aclose)

    async def _offer(self) -> list[ToolSpec]:
        """Bring the tools up to date for the next request. The dispatcher shares `_tools`."""
        for server in self._servers:
            await server.refresh()
        # Keep the tools in a fixed order, since they are part of the cached prompt.
        served = [tool for server in self._servers for tool in server.tools]
        room = _MOST_TOOLS - len(self._built_in)
        self._tools.clear()
        self._tools.update((tool.spec.name, tool) for tool in (*self._built_in, *served[:room]))
        if (surplus := max(0, len(served) - room)) > self._surplus:
            self._client.notice("Too many MCP tools", f"Only the first {room} of {len(served)} are offered.")
        self._surplus = surplus
        return [tool.spec for tool in self._tools.values()]

    async def prompt(self, blocks: list[JsonObject]) -> str:
        if not self.model:
            raise Fault("final", "No model is named; give one with --model, or as `model` in config.toml.")
        self._log.append(User(tuple(map(from_block, blocks))))
        try:
            system = system_prompt(self._cwd, self._settings.context_window)
            return await self._turn.run(self.model, system, self._offer)
        finally:
            self._log.sync()
