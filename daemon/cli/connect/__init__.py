"""Finds the daemon, starts it, and stays connected to it."""
