"""`turnkeeper web`."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import click

from ....protocol import methods as m
from ....protocol.client import Client
from ..args.lookup import complete_session, find_id
from ..args.options import json_option, pass_target
from ..connect.autostart import Target
from ..terminal.tables import span, table
from ..terminal.text import Line, printable, remark, show_json, show_result, show_rows, write


@click.command()
@click.argument("name", metavar="[ID]", required=False, shell_complete=complete_session)
@click.option("--print", "only_print", is_flag=True, help="Print the link instead of opening it.")
@click.option("--list", "listing", is_flag=True, help="List the browsers that are signed in.")
@click.option("--revoke", metavar="BROWSER", help="Sign out one of those, or `all`.")
@json_option
@pass_target
def web(
    target: Target, name: str | None, only_print: bool, listing: bool, revoke: str | None, as_json: bool
) -> None:
    """Open the console in a browser.

    The link works once, for five minutes. The browser then stays signed in until it is revoked.
    """
    if sum([name is not None or only_print, listing, revoke is not None]) > 1:
        raise click.UsageError("--list and --revoke each stand alone, with no ID or --print.")
    with target.connect() as client:
        if listing:
            _list(client, as_json)
        elif revoke is not None:
            _revoke(client, revoke.strip().lower(), as_json)
        else:
            _offer(_link(client, target, name), only_print, as_json)


def _offer(link: str, only_print: bool, as_json: bool) -> None:
    if as_json:
        show_json({"url": link})
    elif not only_print and _open(link):
        remark(f"Opened {link.partition('#')[0]}. If nothing appeared, use --print.")
    else:
        # Never wrap the link, however narrow the terminal, so that it can be clicked or copied.
        write(printable(link) + "\n")
        if not only_print:
            remark("No browser could be opened. Open this link in one: it works once, for five minutes.")


def _link(client: Client, target: Target, name: str | None) -> str:
    fragment = {} if name is None else {"session": find_id(client, name)}
    made = client.call(m.ConsoleLink())
    # Prefer --url: the address that a daemon reports may work only on its own machine.
    address = urlsplit(target.url or made["url"])
    if not target.url:
        with suppress(OSError):
            fragment["folder"] = str(Path.cwd())
    scheme = "https" if address.scheme in ("wss", "https") else "http"
    fields = urlencode({"code": made["code"], **fragment}, safe="/", errors="replace")
    return f"{scheme}://{address.netloc}/#{fields}"


def _open(link: str) -> bool:
    import webbrowser

    # With no display, `webbrowser` would fall back to a text browser, which cannot run the console.
    screen = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    return screen and webbrowser.open(link)


def _list(client: Client, as_json: bool) -> None:
    browsers = client.call(m.ConsoleList())["browsers"]
    if as_json:
        show_json(browsers)
    elif browsers:
        rows = [(b["browserId"], span(time.time() - b["created"]), b["userAgent"]) for b in browsers]
        show_rows(table(("BROWSER", "AGE", "USER AGENT"), rows, elastic={"USER AGENT"}))
    else:
        remark(Line("No browser is signed in.", "dim"))


def _revoke(client: Client, browser: str, as_json: bool) -> None:
    result = client.call(m.ConsoleRevoke(all=True) if browser == "all" else m.ConsoleRevoke(browser))
    show_result(as_json, result, *result["browserIds"])
