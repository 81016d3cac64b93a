"""`/rpc`: Turnkeeper's own JSON-RPC API."""
