"""Tools from MCP servers. Start at `server`.

Only a few methods are needed. The official SDK would add pydantic and much else to the agent's process.
"""
