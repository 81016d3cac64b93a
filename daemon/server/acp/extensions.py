"""What `/acp` adds to ACP, so that a client can lose its connection and carry on. The bridge uses it."""

from typing import Any

#: ACP's own code for the reply to a request that `$/cancel_request` has ended.
REQUEST_CANCELLED = -32800

#: In the `_meta` of an update, or of the reply that opens a session: the seq of the last event that
#: has been told in full, or null if that is unchanged. An update without it is followed at once by the
#: rest of its event.
SEQ = "turnkeeper/seq"
#: In the `_meta` of `session/load`: replay only what follows this seq.
AFTER = "turnkeeper/after"
#: In the `_meta` of `initialize`: a name that the client keeps from one connection to the next.
CLIENT = "turnkeeper/client"
#: In the `_meta` of `session/prompt`: the same client's retry with the same key runs nothing again.
KEY = "turnkeeper/key"
#: A request, `{sessionId, after}`: send the session's updates from that seq on, as if never interrupted.
FOLLOW = "_turnkeeper/follow"


def dig(value: Any, *names: str) -> Any:
    """What is at the end of this path through nested objects, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value
