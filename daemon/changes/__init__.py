"""A session's files: its worktree and checkpoints, and showing, undoing and landing its work."""
