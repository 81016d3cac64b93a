"""An MCP server made with the official SDK: on stdio, or with a port, over HTTP."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("test", log_level="ERROR")


@server.tool(name="add.up")
def add(a: int, b: int) -> str:
    """Add two numbers."""
    return f"{a + b} {os.environ.get('MY_TOKEN')} {os.environ.get('MODEL_KEY')}"


@server.tool()
def crash() -> str:
    os._exit(1)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    Path("strays").write_text(f"{os.getpid()}\n")
    server.run()
