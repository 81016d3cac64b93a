"""One conversation: its log, its tools and its model, put together."""

from pathlib import Path

import trio

from ...protocol.text import JsonObject
from ..shapes import select
from . import mcp
from .client import Client
from .content import Finisher, from_block
from .context import Context
from .dispatch import Dispatcher
from .endpoint import Endpoint
from .errors import Fault
from .history import Assistant, Result, User, text_of
from .instructions import system_prompt
from .log import Log
from .repair import repair
from .settings import Settings
from .tools import files, search, shell
from .tools.tool import Tool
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
        context = Context(settings, endpoint, log, client, finish)
        self._turn = Turn(settings, log, context, Dispatcher(self._tools, log, client, finish), client)

    def options(self) -> list[JsonObject]:
        configured = dict.fromkeys(filter(None, [self._settings.model]))
        return [select("model", "Model", self.model, configured, any_value=True)]

    def pick_up(self, *, replay: bool) -> None:
        """Close the calls that the last process left open. The log's file is not changed."""
        written = set(map(id, self._log.history))
        self._log.history = repair(self._log.history, self._log.started, self._finish)
        for item in self._log.history:
            if isinstance(item, Result):
                if replay or (item.synthetic and id(item) not in written):
                    self._client.result(item)
            elif replay:
                if text := text_of(item):
                    self._client.say("user" if isinstance(item, User) else "text", text)
                for call in item.calls if isinstance(item, Assistant) else []:
                    self._client.announce(call)

    async def connect(self, servers: list[JsonObject], nursery: trio.Nursery) -> None:
        """Connect to the MCP servers. If a server fails, send a notice and go on without its tools."""
        found: dict[int, list[Tool]] = {}

        async def connect_one(index: int, server: JsonObject) -> None:
            connection = mcp.Server(server, self._cwd, self._settings.tool_timeout, nursery)
            try:
                found[index] = await connection.tools()
            except mcp.Unusable as exc:
                self._client.notice(f"The MCP server `{server.get('name')}` is unavailable", str(exc))

        async with trio.open_nursery() as starting:
            for entry in enumerate(servers):
                starting.start_soon(connect_one, *entry)
        # Keep the tools in a fixed order, since they are part of the cached prompt.
        tools = [tool for index in sorted(found) for tool in found[index]]
        room = _MOST_TOOLS - len(self._tools)
        self._tools.update((tool.spec.name, tool) for tool in tools[:room])
        if len(tools) > room:
            self._client.notice("Too many MCP tools", f"Only the first {room} of {len(tools)} are offered.")

    async def prompt(self, blocks: list[JsonObject]) -> str:
        if not self.model:
            raise Fault("final", "No model is named; give one with --model, or as `model` in config.toml.")
        self._log.append(User(tuple(map(from_block, blocks))))
        try:
            specs = [tool.spec for tool in self._tools.values()]
            system = system_prompt(self._cwd, self._settings.context_window)
            return await self._turn.run(self.model, system, specs)
        finally:
            self._log.sync()
