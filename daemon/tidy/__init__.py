"""Keeps the disk in bounds: prunes old sessions, and measures what the rest take."""
