import html
import json
import re
import stat
from urllib.parse import parse_qsl, urlsplit
from urllib.request import ProxyHandler, Request, build_opener


def follow(link):
    """Sign in as the page would. Returns what else the link told it."""
    parts = urlsplit(link.strip())
    fields = dict(parse_qsl(parts.fragment))
    headers = {"Turnkeeper-Code": fields.pop("code"), "User-Agent": "A browser"}
    request = Request(f"{parts.scheme}://{parts.netloc}/console/login", method="POST", headers=headers)
    with build_opener(ProxyHandler({})).open(request) as response:
        assert json.load(response)["credential"]
    return fields


def test_link_is_opened_from_a_private_file_and_never_holds_the_token(daemon, tmp_path):
    session = daemon.session(title="To be opened")
    (folder := tmp_path / "a&b #é").mkdir()
    browser = tmp_path / "browser"
    browser.write_text('#!/bin/sh\nprintf %s "$1" >opened\n')
    browser.chmod(0o700)
    done = daemon.cli("web", "to be opened", cwd=folder, env=daemon.env | {"BROWSER": str(browser)})
    page = daemon.home / "sign-in.html"
    assert (folder / "opened").read_text() == page.as_uri() and stat.S_IMODE(page.stat().st_mode) == 0o600
    link = html.unescape(re.search('url=(.*?)"', page.read_text())[1])
    assert (done.returncode, done.stdout) == (0, "") and "code=" not in done.stderr
    assert follow(link) == {"session": session.id, "folder": str(folder)}
    assert daemon.token not in link


def test_link_is_printed_when_asked_or_when_there_is_no_screen(daemon):
    asked, headless = daemon.cli("web", "--print"), daemon.cli("web")
    assert follow(asked.stdout) == follow(headless.stdout)
    assert not asked.stderr and "No browser could be opened" in headless.stderr


def test_link_to_another_machine_has_the_address_that_reached_it(daemon):
    url = daemon.url.replace("127.0.0.1", "localhost")
    done = daemon.cli("web", "--json", "--url", url, env=daemon.env | {"TURNKEEPER_TOKEN": daemon.token})
    link = json.loads(done.stdout)["url"]
    assert link.startswith(f"http{url[2:]}/#") and follow(link) == {}


def test_browsers_are_listed_and_revoked(own_daemon):
    for _ in range(2):
        follow(own_daemon.connect().call("console.link")["url"])
    first, second = (row.split()[0] for row in own_daemon.cli("web", "--list").stdout.splitlines()[1:])
    assert own_daemon.cli("web", "--revoke", first).stdout == f"{first}\n"
    again = own_daemon.cli("web", "--revoke", first)
    assert again.returncode == 1 and "--list" in again.stderr
    assert own_daemon.cli("web", "--revoke", "all", "--print").returncode == 2
    assert own_daemon.cli("web", "--revoke", "all").stdout == f"{second}\n"
