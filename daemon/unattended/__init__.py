"""What lets agents run with nobody watching: approval rules, hooks and worktrees."""
