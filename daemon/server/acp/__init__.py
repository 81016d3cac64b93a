"""`/acp`: the daemon as an ACP agent, for editors. It is a client of the sessions, and owns no turn."""
