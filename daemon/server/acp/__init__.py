"""`/acp`: the daemon as an ACP agent, for editors. It is a subscription of the sessions, and owns no turn."""
