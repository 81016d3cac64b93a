"""A session's sandbox: what it is given, and its own view of git. `providers.sandbox` runs the commands."""
