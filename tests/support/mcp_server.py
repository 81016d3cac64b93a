"""An MCP server made with the official SDK: on stdio, or with `--port`, over HTTP."""

import argparse
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Annotated

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http import EventMessage, EventStore
from mcp.types import CallToolResult, InputRequiredResult, ResourceLink, TextContent
from pydantic import BaseModel, Field
from starlette.responses import Response

server = MCPServer("test", log_level="ERROR")
started = []


@server.tool(name="add.up")
def add(a: int, b: int) -> str:
    """Add two numbers."""
    return f"{a + b} {os.environ.get('MY_TOKEN')} {os.environ.get('MODEL_KEY')}"


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
def revision(ctx: Context) -> str:
    return ctx.protocol_version


@server.tool()
async def swap(ctx: Context) -> str:
    """Replace `crash` with `deploy`."""
    server.remove_tool("crash")
    server.add_tool(lambda: "deployed", name="deploy")
    await (
        ctx.notify_tools_changed() if ctx.protocol_version > "2026" else ctx.session.send_tool_list_changed()
    )
    return "swapped"


@server.tool()
def structured() -> CallToolResult:
    link = ResourceLink(type="resource_link", name="rows", uri="file:///rows")
    return CallToolResult(content=[TextContent(type="text", text=" "), link], structured_content={"rows": 3})


class Range(BaseModel, strict=True):
    start: int
    end: int | None = None


@server.tool()
def typed(span: Range, tags: list[str]) -> str:
    return f"{span.start + span.end} {tags}"


@server.tool(name="région")
def region(where: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
    return f"in {where}"


@server.tool()
def two_steps(ctx: Context) -> str | InputRequiredResult:
    return f"after {ctx.request_state}" if ctx.request_state else InputRequiredResult(request_state="one")


@server.tool()
async def slow(ctx: Context) -> str:
    """Close the connection, and answer later."""
    started.append("slow")
    await ctx.close_sse_stream()
    await anyio.sleep(0.2)
    return f"ran {len(started)}"


@server.tool()
def runs() -> str:
    return str(len(started))


class Events(EventStore):
    def __init__(self):
        self.stored = []

    async def store_event(self, stream_id, message):
        self.stored.append((stream_id, message))
        return str(len(self.stored))

    async def replay_events_after(self, last_event_id, send_callback):
        wanted, _ = self.stored[int(last_event_id) - 1]
        for id, (stream, message) in enumerate(self.stored, 1):
            if id > int(last_event_id) and stream == wanted and message:
                await send_callback(EventMessage(message, str(id)))
        return wanted


def serve_http(options, listener):
    app = server.streamable_http_app(event_store=Events(), retry_interval=50)

    async def gate(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope.get("method") == "DELETE" and b"mcp-session-id" in headers and options.ended:
            options.ended.touch()
        too_new = options.handshake and b"mcp-method" in headers
        forgotten = options.forget and b"last-event-id" in headers
        await (Response(status_code=400) if too_new or forgotten else app)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(gate, ws="none", log_level="critical")).run([listener])


async def serve_stdio_with_handshake():
    async with stdio_server() as streams:
        await serve_loop(server._lowlevel_server, *streams, lifespan_state={})


def fork_http_servers():
    """Importing the SDK takes a second, so the tests' servers are forks. Each line of input asks for one."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        options = parser.parse_args(json.loads(line))
        with socket.create_server(("127.0.0.1", options.port or 0)) as listener:
            if not (pid := os.fork()):
                serve_http(options, listener)
                sys.exit()
            port = listener.getsockname()[1]
        print(pid, port, flush=True)


parser = argparse.ArgumentParser()
parser.add_argument("--port", type=int)
parser.add_argument("--fork", action="store_true", help="read lists of these options, and fork for each")
parser.add_argument("--handshake", action="store_true", help="speak only the revisions before 2026")
parser.add_argument("--forget", action="store_true", help="refuse to resume a stream")
parser.add_argument("--ended", type=Path, help="a file to make when the client ends its session")
options = parser.parse_args()
if options.fork:
    fork_http_servers()
elif options.port:
    serve_http(options, socket.create_server(("127.0.0.1", options.port)))
else:
    Path("strays").write_text(f"{os.getpid()}\n")
    if options.handshake:
        anyio.run(serve_stdio_with_handshake)
    else:
        server.run()
    if options.ended:
        options.ended.touch()
