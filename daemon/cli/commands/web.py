"""`turnkeeper web`."""

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode, urlsplit
from zlib import crc32

import click
from attrs import evolve

from ....protocol import methods as m
from ....protocol.client import Client
from ....protocol.home import Home
from ..args.lookup import complete_session, find_id
from ..args.options import json_and_target
from ..connect.autostart import Target
from ..terminal.tables import show_table, span
from ..terminal.text import hint, printable, remark, show_json, show_result, write


@click.command()
@click.argument("name", metavar="[ID]", required=False, shell_complete=complete_session)
@click.option("--print", "only_print", is_flag=True, help="Print the link instead of opening it.")
@click.option("--list", "listing", is_flag=True, help="List the browsers that are signed in.")
@click.option("--revoke", metavar="BROWSER", help="Sign out one of those, or `all`.")
@json_and_target
def web(
    target: Target, name: str | None, only_print: bool, listing: bool, revoke: str | None, as_json: bool
) -> None:
    """Open the console in a browser.

    The link works once, for five minutes. The browser then stays signed in until it is revoked.
    With --host, this forwards a local port to that machine's console, until Ctrl-C.
    """
    if sum([name is not None or only_print, listing, revoke is not None]) > 1:
        raise click.UsageError("--list and --revoke each stand alone, with no ID or --print.")
    with target.connect() as client:
        if listing:
            _list(client, as_json)
        elif revoke is not None:
            _revoke(client, revoke.strip().lower(), as_json)
        elif target.host:
            _forward(client, target, name, partial(_offer, only_print=only_print, as_json=as_json))
        else:
            _offer(_link(client, target.url, name), only_print, as_json)


def _forward(client: Client, target: Target, name: str | None, offer: Callable[[str], None]) -> None:
    """Serve the host's console on a local port, until Ctrl-C."""
    from tempfile import TemporaryDirectory

    from ..connect.private_port import relay_in_background

    far, listener = urlsplit(client.call(m.DaemonInfo())["url"]), _listen(str(target.host))
    port = listener.getsockname()[1]
    link = _link(client, f"{far.scheme}://127.0.0.1:{port}", name, port)
    client.close()
    with TemporaryDirectory(dir="/tmp") as private:  # TMPDIR may be too long for a socket's path.
        relay_in_background(listener, entrance := Path(private, "console.sock"))
        tunnel = evolve(target, forward=f"{entrance}:{far.netloc}")
        with tunnel.connect() as through:
            offer(link)
            hint(f"The console of {target.host} stays at port {port} until you press Ctrl-C.")
            tunnel.persist(through, partial(_keep_port, through, port))


def _keep_port(client: Client, port: int) -> None:
    client.call(m.ConsoleLink(port))  # A daemon that has restarted has forgotten the port.
    client.next_change()  # Nothing is watched, so this blocks until the connection ends.


def _listen(host: str) -> socket.socket:
    """Prefer one port for each host, since a browser keeps its sign-in by the page's address."""
    with suppress(OSError):
        return socket.create_server(("127.0.0.1", 17433 + crc32(host.encode()) % 10_000))
    return socket.create_server(("127.0.0.1", 0))


def _offer(link: str, only_print: bool, as_json: bool) -> None:
    if as_json:
        show_json({"url": link})
    elif not only_print and _open(link):
        remark(f"Opened {link.partition('#')[0]}. If the console did not appear, use --print.")
    else:
        # Never wrap the link, however narrow the terminal, so that it can be clicked or copied.
        write(printable(link) + "\n")
        if not only_print:
            remark("No browser could be opened. Open this link in one: it works once, for five minutes.")


def _link(client: Client, url: str | None, name: str | None, tunnel_port: int | None = None) -> str:
    fragment = {} if name is None else {"session": find_id(client, name)}
    made = client.call(m.ConsoleLink(tunnel_port))
    # Prefer `url`: the address that a daemon reports may work only on its own machine.
    address = urlsplit(url or made["url"])
    if not url:
        with suppress(OSError):
            fragment["folder"] = str(Path.cwd())
    scheme = "https" if address.scheme in ("wss", "https") else "http"
    fields = urlencode({"code": made["code"], **fragment}, safe="/", errors="replace")
    return f"{scheme}://{address.netloc}/#{fields}"


def _open(link: str) -> bool:
    import webbrowser

    # With no display, `webbrowser` would fall back to a text browser, which cannot run the console.
    screen = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    with suppress(OSError):
        return screen and webbrowser.open(_page_leading_to(link).as_uri())
    return False


def _page_leading_to(link: str) -> Path:
    """Write the link in a private file, since every user can read a browser's arguments."""
    from html import escape

    from ...system.home_files import write_atomically

    page, address = Home.find().sign_in_page, escape(link)
    page.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(
        page,
        f'<!doctype html><title>Turnkeeper</title><meta http-equiv="refresh" content="0; url={address}">'
        f'<a href="{address}">Open the console</a>\n',
    )
    return page


def _list(client: Client, as_json: bool) -> None:
    browsers = client.call(m.ConsoleList())["browsers"]
    if as_json:
        show_json(browsers)
    elif browsers:
        rows = [(b["browserId"], span(time.time() - b["created"]), b["userAgent"]) for b in browsers]
        show_table(("BROWSER", "AGE", "USER AGENT"), rows, elastic={"USER AGENT"})
    else:
        hint("No browser is signed in.")


def _revoke(client: Client, browser: str, as_json: bool) -> None:
    result = client.call(m.ConsoleRevoke(all=True) if browser == "all" else m.ConsoleRevoke(browser))
    show_result(as_json, result, *result["browserIds"])
