"""The stdio MCP server that an agent starts. It passes the agent's calls to the daemon's `/mcp`.

Every agent that may delegate has one, so it imports little: no attrs, click or Trio.
"""
