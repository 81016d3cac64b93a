"""The methods that sign browsers in and out, and render text for them."""

from typing import TypedDict

from attrs import field, frozen

from ..errors import BadParameters
from .base import Method, at_least


class Link(TypedDict):
    url: str
    code: str


@frozen
class ConsoleLink(Method[Link]):
    """Makes a link that signs one browser in, once, within five minutes."""

    method = "console.link"
    #: Until the daemon restarts, let in the page at `127.0.0.1` with this port, where a tunnel to it ends.
    tunnel_port: int | None = field(default=None, validator=at_least(1))


class Browser(TypedDict):
    browserId: str
    userAgent: str
    created: float


class Browsers(TypedDict):
    browsers: list[Browser]


@frozen
class ConsoleList(Method[Browsers]):
    """The browsers that are signed in."""

    method = "console.list"


class Revoked(TypedDict):
    browserIds: list[str]


@frozen
class ConsoleRevoke(Method[Revoked]):
    """Signs out one browser, or all."""

    method = "console.revoke"
    browser_id: str | None = None
    all: bool = False

    def __attrs_post_init__(self) -> None:
        if self.all == (self.browser_id is not None):
            raise BadParameters("needs either `browserId` or `all`")


class Rendered(TypedDict):
    html: str


@frozen
class ConsoleRender(Method[Rendered]):
    """Turns Markdown into HTML that is safe to show."""

    method = "console.render"
    markdown: str
