import socket

from browser.stage import Console, button, choose
from playwright.sync_api import expect

from support import sandboxes


def test_refused_host_is_allowed_with_a_button(browser, tmp_path):
    with sandboxes.yard(tmp_path) as yard, socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://localhost:{server.getsockname()[1]}"
        console, session = Console(browser, yard.daemon), yard.session()
        sandboxes.shell(session, f"no_proxy= NO_PROXY= git ls-remote {address} 2>&1")
        button(page := console.open(session), "Allow localhost").click()
        for _ in ("live", "reloaded"):
            expect(page.get_by_text("It is allowed now.")).to_be_visible()
            page.reload()
        expect(page.locator(".about")).to_contain_text("sandboxed")
        choose(page, "Details")
        expect(page.get_by_role("dialog")).to_contain_text("May reach its provider, localhost")
        assert session.get()["sandbox"]["hosts"] == ["localhost"]
        console.context.close()
    assert not console.faults
