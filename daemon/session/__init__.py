"""One session: a state machine that does no I/O (start at `machine`), and the actor that runs it."""
