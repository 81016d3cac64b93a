"""The journal: every session's events and state, in SQLite."""
