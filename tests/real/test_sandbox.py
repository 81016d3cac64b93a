"""Real agents in a sandbox, with no approval and no config, and their logins."""

import base64
import http.server
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

from support import rig as rigs
from support import worktrees
from support.daemon import prompt, until
from support.model_server import Say
from support.recipes import use
from turnkeeper.protocol.acp import find_option


def test_job_edits_tests_and_commits_unasked_and_reaches_nothing_else(rig):
    repository, mark = worktrees.new_repository(rig.daemon.folder / "repository"), rig.daemon.folder / "mark"
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    session = rig.daemon.session(repository, rig.name, sandbox=True)
    line = f"touch {mark}; echo two >> lib/a.txt && grep two lib/a.txt && git commit -qam Second"
    name, argument, others = rig.recipe.shell
    others = {
        key: value for key, value in others.items() if key not in ("sandbox_permissions", "justification")
    }
    task = rig.cue(Say(use(name, **{argument: line}, **others)), "Done.")
    session.call("job.start", prompt=prompt(task), until="grep two lib/a.txt", land=True, maxTurns=1)
    assert session.wait("job.ended")["outcome"] == "done", session.events.tools()
    assert repository.git("log", "--format=%s").split() == ["Second", "First"] and not mark.exists()
    assert all(event["by"] == "approve:all" for event in session.events.of("approval.resolved"))
    if rig.name == "codex":
        assert find_option(session.get()["configOptions"], "sandbox")["currentValue"] == "danger-full-access"


def jwt(**claims):
    return "e30." + base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=") + ".x"


class Tokens(http.server.BaseHTTPRequestHandler):
    """Each refresh token works once. As a proxy, it answers for any host itself, and connects to none."""

    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with suppress(OSError), self.server.tls.wrap_socket(self.connection, server_side=True) as secured:
            Tokens(secured, self.client_address, self.server)

    def do_POST(self):
        body, used = self.rfile.read(int(self.headers.get("content-length", 0))), self.server.used
        status, reply = 404, {}
        if self.path.endswith("/oauth/token"):
            status, reply = 400, {"error": "invalid_grant"}
            if f"refresh-{len(used)}".encode() in body:
                used.append(body)
                status, reply = 200, {"access_token": jwt(exp=2**32, n=len(used)), "expires_in": 36_000}
                reply |= {"refresh_token": f"refresh-{len(used)}", "scope": "user:inference user:profile"}
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(text := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST


@contextmanager
def token_server(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    names = "subjectAltName=DNS:platform.claude.com,DNS:api.anthropic.com"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=mock -addext {names}".split()
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as server:
        server.used, server.tls = [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server, str(certificate)
        server.shutdown()


def expired_login(name, refresh):
    if name == "claude":
        scopes = ["user:inference", "user:profile"]
        return {
            "claudeAiOauth": {"accessToken": "a", "refreshToken": refresh, "expiresAt": 1, "scopes": scopes}
        }
    tokens = {"id_token": jwt(email="a@example.com"), "access_token": jwt(exp=1), "refresh_token": refresh}
    return {"tokens": tokens | {"account_id": "a"}, "last_refresh": "2001-01-01T00:00:00Z"}


@pytest.mark.agents("claude", "codex")
def test_login_that_is_refreshed_on_one_side_stays_valid_on_the_other(tmp_path, name):
    with token_server(tmp_path) as (server, certificate), rigs.rig(tmp_path, name) as rig:
        url, home = f"http://127.0.0.1:{server.server_port}", rig.daemon.folder
        file = home / {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}[name]
        file.parent.mkdir(exist_ok=True)
        env = {"CODEX_REFRESH_TOKEN_URL_OVERRIDE": f"{url}/oauth/token", "NODE_EXTRA_CA_CERTS": certificate}
        if name == "claude":  # Its token endpoint cannot be moved, so the mock stands in as its proxy.
            env["ANTHROPIC_BASE_URL"] = rig.model.url
            settings = {"env": {"HTTPS_PROXY": url, "https_proxy": url, "NO_PROXY": "127.0.0.1"}}
            (home / ".claude/settings.json").write_text(json.dumps(settings))

        file.write_text(json.dumps(expired_login(name, "refresh-0")))
        inside = rig.daemon.session(provider=name, setEnv=env, sandbox=True, allowPorts=[server.server_port])
        assert inside.run(rig.cue("One.")) == "One."
        until(lambda: "refresh-1" in file.read_text())

        file.write_text(json.dumps(expired_login(name, "refresh-1")))
        outside = rig.daemon.session(provider=name, setEnv=env)
        assert outside.run(rig.cue("Two.")) == "Two." and "refresh-2" in file.read_text()
        inner = rig.daemon.home / "sessions" / inside.id / "sandbox/home" / file.relative_to(home)
        until(lambda: "refresh-2" in inner.read_text())
        assert inside.run(rig.cue("Three.")) == "Three." and len(server.used) == 2
        inside.call("session.suspend")
        until(lambda: not inner.exists())
