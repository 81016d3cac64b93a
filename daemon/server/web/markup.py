"""Turns Markdown into HTML that is safe to put in a page. It runs as a program, which `Renderer` starts.

Each line of its input is a JSON string of Markdown, and is answered by a line with a JSON string of HTML.
"""

import json
import re
import signal
import sys
from collections.abc import Sequence
from functools import lru_cache
from html import escape
from typing import Any

import pygments
from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token
from pygments.formatters.html import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

#: The CPU time allowed for highlighting one text. After that the text is rendered without highlighting.
_HIGHLIGHT_SECONDS = 1.0
_LINKABLE = re.compile(r"https?://|mailto:", re.IGNORECASE)
#: An address in prose. It can hold a pair of parentheses, and leaves out the punctuation that follows it.
_BARE_ADDRESS = re.compile(r"""(\bhttps?://(?:[^\s<>"()]|\([^\s<>"()]*\))+(?<![.,:;!?'\]]))""")


class _Html(RendererHTML):
    """Each public method renders the tokens of its name."""

    def link_open(self, tokens: Sequence[Token], idx: int, _: Any, env: Any) -> str:
        env["in_link"] = True
        return _anchor(str(tokens[idx].attrs["href"]))

    def link_close(self, tokens: Sequence[Token], idx: int, _: Any, env: Any) -> str:
        env["in_link"] = False
        return "</a>"

    def text(self, tokens: Sequence[Token], idx: int, _: Any, env: Any) -> str:
        words = tokens[idx].content
        parts = [words] if env.get("in_link") else _BARE_ADDRESS.split(words)
        return "".join(
            f"{_anchor(part)}{escapeHtml(part)}</a>" if n % 2 else escapeHtml(part)
            for n, part in enumerate(parts)
        )

    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        # Merely loading an image would send its address, and any secret put in that, to a stranger.
        label = self.renderInlineAsText(tokens[idx].children, options, env)
        return f"{_anchor(str(tokens[idx].attrs['src']))}Image: {escape(label or 'untitled')}</a>"

    def th_open(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        # Align by a class, since the console's Content-Security-Policy forbids inline styles.
        side = str(tokens[idx].attrs.get("style", ":left")).partition(":")[2]
        return f'<{tokens[idx].tag} class="{side}">'

    td_open = th_open


def _anchor(address: str) -> str:
    """Open an `<a>`. An address that is not web or mail, such as a file's path, is only shown on hover."""
    link = f' href="{escape(address)}" target="_blank" rel="noopener noreferrer"'
    return f'<a{link if _LINKABLE.match(address) else ""} title="{escape(address)}">'


# A message is rendered again each time that it grows, and most of its code blocks are then unchanged.
@lru_cache(maxsize=32)
def _highlight(code: str, language: str, _: str) -> str:
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return pygments.highlight(code, lexer, HtmlFormatter(nowrap=True, classprefix="hl-"))


def _parser(**options: object) -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False, "breaks": True, **options}, renderer_cls=_Html)
    return parser.enable(["table", "strikethrough"])


_HIGHLIGHTING, _PLAIN = _parser(highlight=_highlight), _parser()


class _TooSlow(BaseException):
    pass


def _interrupt(*_: object) -> None:
    raise _TooSlow


def render(text: str) -> str:
    # Lexers are regular expressions, and some never finish on the wrong input. A signal interrupts them.
    signal.signal(signal.SIGVTALRM, _interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _HIGHLIGHT_SECONDS)
        html = _HIGHLIGHTING.render(text)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except _TooSlow:
        html = _PLAIN.render(text)
    return str(html)


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(render(json.loads(line))), flush=True)
