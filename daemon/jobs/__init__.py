"""Jobs and children: what a session does next when no person tells it."""
