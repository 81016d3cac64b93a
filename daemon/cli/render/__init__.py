"""Shows a session's events to a person."""
