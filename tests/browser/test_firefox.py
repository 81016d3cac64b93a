"""A short tour in Firefox, through WebDriver BiDi: Playwright drives only its own build of that browser."""

import json
import shutil
import subprocess

import pytest
from browser.stage import select
from websockets.sync.client import connect

from support.daemon import PATIENCE, until

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
#: No name resolves, so whatever the browser tries, nothing leaves this machine.
OFFLINE = 'user_pref("network.dns.disabled", true);\nuser_pref("network.proxy.type", 0);\n'
ENTER = "\ue006"

pytestmark = pytest.mark.skipif(not FIREFOX, reason="Firefox is not installed")


class Tab:
    def __init__(self, socket):
        self.socket, self.faults = socket, []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.id = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        self.socket.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (reply := json.loads(self.socket.recv(PATIENCE)))["type"] == "event":
            self.faults.append(reply["params"]["text"])
        assert reply["type"] == "success", reply
        return reply["result"]

    def value(self, expression):
        done = self.call(
            "script.evaluate", expression=expression, target={"context": self.id}, awaitPromise=True
        )
        return done["result"]

    def wait(self, selector, condition="true"):
        """Wait for an `element` that meets the condition."""
        found = f"[...document.querySelectorAll({selector!r})].find((element) => {condition})"
        return {"sharedId": until(lambda: self.value(found).get("sharedId"))}

    def act(self, kind, *actions):
        self.call(
            "input.performActions", context=self.id, actions=[{"type": kind, "id": kind, "actions": actions}]
        )

    def click(self, selector, condition="true"):
        origin = {"type": "element", "element": self.wait(selector, condition)}
        presses = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
        self.act("pointer", {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *presses)

    def type(self, keys):
        self.act("key", *({"type": name, "value": key} for key in keys for name in ("keyDown", "keyUp")))


@pytest.fixture
def tab(tmp_path):
    (profile := tmp_path / "firefox").mkdir()
    (profile / "user.js").write_text(OFFLINE)
    command = [FIREFOX, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(command, env={"HOME": str(profile)}, stderr=subprocess.DEVNULL) as firefox:
        try:
            address = profile / "WebDriverBiDiServer.json"
            port = json.loads(until(lambda: address.exists() and address.read_text()))["ws_port"]
            with connect(f"ws://127.0.0.1:{port}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            firefox.terminate()


def test_prompt_approval_markdown_draft_and_menu(daemon, tab):
    scripts = {"go": [["steps", 0, 30], ["ask"], ["say", "```python\nimport os\n```"]]}
    session = daemon.session(scripts, agent={"opened": {"configOptions": [select("mode", "ask", "plan")]}})
    tab.call("browsingContext.navigate", context=tab.id, url=daemon.link(session), wait="complete")
    tab.wait(".setting select", "element.value === 'ask'")
    tab.click("textarea")
    tab.type(f"go{ENTER}draft")
    tab.click(".cards:not(.moved) .primary:enabled")
    tab.wait(".hl-kn", "element.getBoundingClientRect().bottom < document.querySelector('.dock').offsetTop")
    assert session.project.trace("effects") == ["Run the job"]

    session.wait("turn.ended")
    tab.call("browsingContext.reload", context=tab.id, wait="complete")
    tab.wait("textarea", "element.value === 'draft'")
    tab.wait(".setting select")
    tab.click("[popovertarget]")
    tab.click(".menu button", "element.textContent === 'Suspend'")
    tab.wait(".note", "element.textContent.includes('The agent was suspended')")
    assert not tab.faults
