"""The sessions. Code outside this folder uses them through `api`."""
