"""The holder: a process that owns the agents, so that their turns outlive the daemon.

    agent <-pipes-> holder (`server`, `held_agent`) <-Unix socket-> daemon (`pool`, `client`, `remote_agent`)

Both sides share `messages` and `wire`. `launch` starts a holder, whose entry point is `main`.
"""
