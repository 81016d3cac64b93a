import trustme
from browser.stage import Console, SteadyDaemon, button, composer
from playwright.sync_api import expect

from support.daemon import until


def test_link_signs_in_one_browser_and_leaves_no_secret_in_the_address(browser, console, daemon):
    page = console.visit(link := daemon.link())
    expect(page.get_by_role("heading", name="Start your first agent")).to_be_visible()
    assert page.url == console.origin + "/"
    state = console.context.storage_state()
    assert not state["cookies"] and daemon.token not in str(state)

    stranger = Console(browser, daemon)
    expect(stranger.visit(link).get_by_role("heading", name="That link has expired")).to_be_visible()
    stranger.context.close()

    page.goto(daemon.link())
    expect(page).to_have_url(console.origin + "/")
    expect(page.locator(".connection")).to_have_text("Connected")
    assert len(daemon.connect().call("console.list")["browsers"]) == 1


def test_private_file_leads_a_browser_to_the_console(console, daemon):
    daemon.cli("web", daemon.session(title="Wanted").id, env=daemon.env | {"BROWSER": "true"})
    page = console.visit(address := (daemon.home / "sign-in.html").as_uri())
    expect(page.locator("h1")).to_have_text("Wanted")
    console.faults.remove(address)


def test_revoked_browser_is_shut_out_until_it_has_a_new_link(console, daemon):
    (session := daemon.session(title="Private")).start(["ask"])
    page, other = console.open(session), console.open(session)
    composer(page).fill("Private words")
    button(page, "Deny with a reason…").click()
    page.keyboard.type("Private reason")
    daemon.connect().call("console.revoke", all=True)
    for tab in (page, other):
        expect(tab.get_by_text("This browser's access was revoked")).to_be_visible()
        assert "Private" not in tab.content()
    assert page.evaluate("[localStorage, sessionStorage].flatMap(Object.keys)") == []
    console.open()
    expect(page.locator(".row")).to_contain_text("Private")


def test_console_works_over_tls(browser, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        pem := tmp_path / "tls.pem"
    )
    daemon = SteadyDaemon(tmp_path)
    config = daemon.home / "config.toml"
    config.write_text(config.read_text().replace("[server]", f'[server]\ntls_certificate = "{pem}"'))
    with daemon:
        console = Console(browser, daemon, ignore_https_errors=True)
        page = console.visit(daemon.cli("web", "--print").stdout.strip())
        expect(page.locator(".connection")).to_have_text("Connected")
        assert page.url.startswith("https://") and not console.faults
        console.context.close()


def test_console_cannot_be_framed(console):
    page = console.context.new_page()
    with page.expect_event("requestfailed") as failed:
        page.set_content(f'<iframe src="{console.origin}/"></iframe>')
    assert "BLOCKED" in failed.value.failure
    console.faults.clear()


def test_signed_out_tabs_do_not_reload_each_other(console, daemon):
    page, other = console.open(), console.open()
    daemon.connect().call("console.revoke", all=True)
    expect(page.get_by_role("heading", name="Sign in from your terminal")).to_be_visible()
    page.evaluate("""() => {
        navigation.onnavigate = (event) => ((window.reloaded = true), event.preventDefault());
        addEventListener("storage", ({ key }) => (window.changed = key));
    }""")
    other.reload()
    other.evaluate("localStorage.last = 1")
    until(lambda: page.evaluate("window.changed") == "last")
    assert not page.evaluate("window.reloaded")
