"""`/mcp`: delegation as MCP tools. Its only client is `daemon.mcp_bridge`."""
