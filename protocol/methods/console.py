"""The methods that sign browsers in and out, and render text for them."""

from typing import TypedDict

from attrs import frozen

from .base import Method


class Link(TypedDict):
    url: str
    code: str


@frozen
class ConsoleLink(Method[Link]):
    """Makes a link that signs one browser in, once, within five minutes."""

    method = "console.link"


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
            raise ValueError("needs either `browserId` or `all`")


class Rendered(TypedDict):
    html: str


@frozen
class ConsoleRender(Method[Rendered]):
    """Turns Markdown into HTML that is safe to show."""

    method = "console.render"
    markdown: str
