"""Git, with no knowledge of sessions: running it, recording a checkout, and changing one."""
