"""Runs a command on bubblewrap, with only the files and hosts that it is given. Start at `running`."""
