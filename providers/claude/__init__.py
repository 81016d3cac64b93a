"""The provider for Claude Code, over its stream-json wire and the control channel within it."""
