"""A real daemon, a real Chromium, and the steps that a person takes in the console."""

import json
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect, sync_playwright

from support.daemon import PATIENCE, Daemon

ACTOR = json.dumps([sys.executable, "-IS", str(Path(__file__).with_name("actor.py"))])
AXE = Path(__file__).parents[2] / ".venv/browser/node_modules/axe-core/axe.min.js"
DESKTOP = {"viewport": {"width": 1280, "height": 860}}
PHONE = {"viewport": {"width": 390, "height": 800}, "is_mobile": True, "has_touch": True}
SMALL_PHONE = PHONE | {"viewport": {"width": 360, "height": 640}}
#: No name resolves, so whatever a page tries, nothing leaves this machine.
OFFLINE = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server", "--disable-quic"]

expect.set_options(timeout=PATIENCE * 1000)


def chromium_program(whole=False):
    """The headless shell opens a tab in half the time. Only the whole browser has notifications."""
    shell = not whole and shutil.which("chromium-headless-shell")
    return os.environ.get("CHROMIUM") or shell or shutil.which("chromium")


@contextmanager
def chromium(whole=False):
    program = chromium_program(whole)
    assert program, "Install Chromium, or set CHROMIUM to its path."
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser,
    ):
        yield browser


class SteadyDaemon(Daemon):
    """Comes back on the same port, as a user's does: a browser keeps its credential by origin."""

    def __init__(self, folder, providers=("actor",), config="", **options):
        actors = "".join(f'[providers.{name}]\nkind = "acp"\ncommand = {ACTOR}\n' for name in providers)
        super().__init__(folder, actors + config, **options)

    def start(self):
        super().start()
        config = self.home / "config.toml"
        config.write_text(config.read_text().replace("127.0.0.1:0", urlsplit(self.url).netloc))
        return self

    def reset(self):
        """Deletes every session and signs every browser out. Starts the daemon, if it was left dead."""
        if self.process.poll() is not None:
            self.start()
        connection = self.connect()
        while found := connection.call("session.list", archived=True)["sessions"]:
            connection.call("session.delete", sessionId=found[0]["sessionId"], force=True)
        connection.call("console.revoke", all=True)
        self.sockets.close()

    def session(self, scripts=None, provider="actor", project=None, agent=None, **params):
        project = project or self.project(**agent or {})
        (project.path / "scripts.json").write_text(json.dumps(scripts or {}))
        return super().session(project, provider, **params)


class Console:
    """One browser profile. It notes every script error, breach of policy, and request to another origin."""

    def __init__(self, browser, daemon, **options):
        self.daemon, self.faults = daemon, []
        self.origin = "http" + daemon.url.removeprefix("ws")
        self.context = browser.new_context(**DESKTOP | options)
        self.context.set_default_timeout(PATIENCE * 1000)
        self.context.on("weberror", lambda error: self.faults.append(error.error.stack))
        self.context.on("dialog", self._asked)
        self.context.on("console", self._logged)
        self.context.on("request", self._requested)

    def _asked(self, dialog):
        if dialog.type != "beforeunload":
            self.faults.append(dialog.message)
        dialog.accept()

    def _logged(self, message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            self.faults.append(message.text)

    def _requested(self, request):
        if not request.url.startswith((self.origin + "/", "data:")):
            self.faults.append(request.url)

    def visit(self, url):
        page = self.context.new_page()
        page.goto(url)
        return page

    def open(self, session=None):
        page = self.visit(self.daemon.link(session))
        expect(page.locator(".connection")).to_have_text("Connected")
        return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def composer(page):
    return page.get_by_role("textbox", name="Prompt")


def timeline(page):
    return page.get_by_role("region", name="Conversation")


def send(page, words):
    composer(page).fill(words)
    composer(page).press("Enter")


def attach(page, data, name="shot.png"):
    page.locator("[type=file]").set_input_files({"name": name, "mimeType": "image/png", "buffer": data})


def settle(page):
    """Wait until the page has drawn what it has."""
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))")


def choose(page, action):
    button(page, "Session actions").click()
    button(page, action).click()


def violations(page):
    """All that axe-core finds, of any severity."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(AXE.read_text())
    found = page.evaluate("axe.run({ resultTypes: ['violations'] }).then((results) => results.violations)")
    return [(one["impact"], one["id"], [node["html"][:200] for node in one["nodes"]]) for one in found]


# The pieces of a script.


def update(name, /, **fields):
    return ["update", {"sessionUpdate": name, **fields}]


def text(words):
    return {"type": "text", "text": words}


def output(words):
    return [{"type": "content", "content": text(words)}]


def tool(id, title, status="completed", **fields):
    return update("tool_call", toolCallId=id, title=title, status=status, **fields)


def permission(id, options, **call):
    offered = [{"optionId": kind, "name": name, "kind": kind} for kind, name in options.items()]
    return [
        "request",
        "session/request_permission",
        {"toolCall": {"toolCallId": id, **call}, "options": offered},
    ]


def question(message, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return ["request", "elicitation/create", {"mode": "form", "message": message, "requestedSchema": schema}]


def select(name, *values):
    options = [{"value": value, "name": value} for value in values]
    about = {"id": name, "name": name.capitalize(), "category": name, "type": "select"}
    return {**about, "currentValue": values[0], "options": options}
