import re
import sys
from html.parser import HTMLParser

import psutil
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from pygments.lexer import RegexLexer
from pygments.token import Keyword

from support.daemon import alive, refusal, until
from turnkeeper.daemon.server.web import markup, renderer
from turnkeeper.protocol.errors import Refused

TAGS = {"p", "br", "hr", "em", "strong", "s", "a", "code", "pre", "span", "blockquote", "ul", "ol", "li"}
TAGS |= {"table", "thead", "tbody", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}
PIECES = [
    *("<script>", "<img src=x onerror=y>", "<!--", "javascript:x", "JaVa&#x73;cript:x", "data:image/png;x"),
    *(
        "https://a.example/",
        "//a.example",
        '" onclick="',
        "![a](",
        "[a](",
        "[a]: ",
        "[a]",
        "```",
        "```html\n",
    ),
    *("|a|\n|-:|\n", "1. ", *"<>()\"'`*\\&#\n\t "),
]


def workers(daemon):
    return [c for c in psutil.Process(daemon.process.pid).children() if markup.__name__ in c.cmdline()]


class Inspector(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert tag in TAGS
        assert dict(attrs).keys() <= {"class", "href", "target", "rel", "title", "start"}
        assert dict(attrs).get("href", "mailto:").lower().startswith(("http://", "https://", "mailto:"))


@settings(max_examples=500, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_no_text_makes_an_element_or_a_link_that_can_act(text):
    Inspector().feed(markup.render(text))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<b>x</b>", "&lt;b&gt;x&lt;/b&gt;"),
        ("[a](https://a.example)", 'href="https://a.example" target="_blank" rel="noopener noreferrer"'),
        ("[a](src/a.py)", '<a title="src/a.py">a</a>'),
        ("![<cat>](https://a.example/x.png)", ">Image: &lt;cat&gt;</a>"),
        ("```python\nimport x", '<span class="hl-kn">import</span>'),
        ("```nonesuch\n<x>", "&lt;x&gt;"),
        ("|a|\n|-:|\n|1|", '<td class="right">1</td>'),
    ],
)
def test_markdown(text, expected):
    assert expected in markup.render(text)


def test_lexer_that_would_never_finish_is_given_up(monkeypatch):
    class Endless(RegexLexer):
        tokens = {"root": [(r"(a+)+b", Keyword)]}

    monkeypatch.setattr(markup, "get_lexer_by_name", lambda *_, **__: Endless())
    monkeypatch.setattr(markup, "_HIGHLIGHT_SECONDS", 0.05)
    assert "a" * 60 in markup.render(f"```x\n{'a' * 60}")


def test_daemon_renders_in_a_process_that_is_replaced_and_never_outlives_it(own_daemon):
    call = own_daemon.connect().call
    assert not workers(own_daemon)
    assert call("console.render", markdown="*é*") == {"html": "<p><em>é</em></p>\n"}
    assert refusal(call, "console.render", markdown="x" * 200_000)[0] == "limit"
    swelling = f"[a]: https://a.example/{'x' * 10_000}\n\n{'[a] ' * 300}"
    assert refusal(call, "console.render", markdown=swelling)[0] == "limit"
    assert call("console.render", markdown="x") == {"html": "<p>x</p>\n"}
    (worker,) = workers(own_daemon)
    own_daemon.kill()
    until(lambda: not alive(worker.pid))


@pytest.mark.trio
@pytest.mark.parametrize("program", ["import time; time.sleep(300)", "pass", None])
async def test_worker_that_hangs_dies_or_is_missing_fails_only_its_job(monkeypatch, nursery, program):
    nursery.start_soon((service := renderer.Renderer()).run)
    with monkeypatch.context() as patch:
        patch.setattr(renderer, "_COMMAND", (sys.executable, "-c", program) if program else ("/nowhere",))
        patch.setattr(renderer, "_ANSWER_SECONDS", 0.05)
        with pytest.raises(Refused):
            await service.render("x")
    assert await service.render("x") == "<p>x</p>\n"


@pytest.mark.trio
async def test_idle_worker_is_ended(monkeypatch, nursery):
    monkeypatch.setattr(renderer, "_IDLE_SECONDS", 0)
    nursery.start_soon((service := renderer.Renderer()).run)
    await service.render("x")
    await trio.to_thread.run_sync(
        until, lambda: not any(markup.__name__ in _argv(c) for c in psutil.Process().children())
    )


def _argv(process):
    try:
        return process.cmdline()
    except psutil.NoSuchProcess:
        return []


@pytest.mark.parametrize(
    ("text", "addresses"),
    [
        ("See https://a.example/b?c=1&d=2.", ["https://a.example/b?c=1&amp;d=2"]),
        ("(http://a.example/b_(c)), **https://d.example**", ["http://a.example/b_(c)", "https://d.example"]),
        ("[https://shown.example](https://a.example) `https://code.example`", ["https://a.example"]),
        ("setup.py, ftp://a.example and https://", []),
    ],
)
def test_bare_web_address_is_a_link(text, addresses):
    assert re.findall('href="(.*?)"', markup.render(text)) == addresses
