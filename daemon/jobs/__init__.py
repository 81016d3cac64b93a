"""Jobs: a prompt, and what to do until it is done. Start reading at `loop`."""
