"""The git worktrees in which sessions work."""
