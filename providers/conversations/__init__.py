"""The conversations that an agent keeps by itself, such as those from its own terminal."""

from attrs import frozen

#: The most conversations that are listed. The latest come first.
MOST_LISTED = 200


@frozen
class Conversation:
    id: str
    cwd: str | None
    title: str | None
    #: In Unix seconds.
    updated: float | None


class CannotList(Exception):
    """The text says why, as the end of a sentence."""
