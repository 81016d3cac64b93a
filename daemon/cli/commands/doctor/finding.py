"""One line of `doctor`'s report."""

from attrs import frozen


@frozen
class Finding:
    #: "ok", "note" or "problem".
    level: str
    subject: str
    text: str
    fix: str | None = None
