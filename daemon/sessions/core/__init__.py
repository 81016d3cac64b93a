"""One session's state machine, which does no I/O. Start at `machine`."""
