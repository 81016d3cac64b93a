"""The fixed places inside every sandbox, and how paths compare."""

#: Not the user's own home's path. Toolchains are mounted under that, and bubblewrap before 0.12 cannot
#: safely make a mount point in a folder that the agent can write.
HOME = "/sandbox/home"
#: The private repository of a worktree.
GIT = "/sandbox/git"
#: The delegation bridge's socket, which has the name that a bridge looks for in a state folder.
BRIDGE = "/sandbox/run/control.sock"
#: The daemon's endpoint to which that socket leads, and the header that says whose bridge it is.
BRIDGE_PATH, BRIDGE_CALLER = b"/mcp/sandbox", b"turnkeeper-session"


def within(path: str, *folders: str) -> bool:
    """Whether the path is one of the folders, or below one. This compares only their text."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)
