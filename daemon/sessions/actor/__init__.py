"""The task that runs one session's state machine, and does the I/O for it."""
