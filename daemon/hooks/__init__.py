"""Runs the user's programs when a session needs attention."""
