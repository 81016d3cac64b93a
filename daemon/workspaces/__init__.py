"""The git worktrees in which sessions work: making them, recording their files, and landing their work."""
