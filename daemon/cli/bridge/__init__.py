"""`turnkeeper acp`: joins an editor's stdio to the daemon's `/acp`."""
