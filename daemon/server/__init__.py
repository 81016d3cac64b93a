"""The WebSocket endpoints, on TCP and on the Unix socket."""
