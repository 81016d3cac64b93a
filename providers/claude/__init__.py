"""The provider for Claude Code, over its stream-json protocol, which includes control messages."""
