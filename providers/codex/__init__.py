"""The provider for Codex, over `codex app-server`."""
