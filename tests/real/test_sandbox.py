"""Real agents in a sandbox, with no approval and no config, and their logins."""

import base64
import http.server
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import psutil
import pytest

from support import model_server, worktrees
from support import rig as rigs
from support.daemon import prompt, until
from support.model_server import Error, Say
from support.recipes import use
from turnkeeper.protocol.acp import find_option


@pytest.fixture
def far_model(monkeypatch, tls):
    """The model is reached as a real one is: by name, over TLS."""

    class FarServer(model_server.ModelServer):
        def __init__(self, model):
            super().__init__(model)
            tls.secure(self)
            model.url = f"https://model.test:{self.server_port}"

    monkeypatch.setattr(model_server, "ModelServer", FarServer)
    return tls


def test_job_edits_tests_and_commits_unasked_and_reaches_nothing_else(far_model, rig):
    repository, mark = worktrees.new_repository(rig.daemon.folder / "repository"), rig.daemon.folder / "mark"
    repository.git("config", "user.name", "Test")
    repository.git("config", "user.email", "test@example.com")
    session = rig.daemon.session(repository, rig.name, sandbox=True, setEnv=far_model.env)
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
    """Each refresh token works once."""

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        body, used = self.rfile.read(int(self.headers.get("content-length", 0))), self.server.used
        status, reply = 404, {}
        if self.path.endswith("/oauth/token"):
            status, reply = 400, {"error": "invalid_grant"}
            self.server.asked.release()
            self.server.open.wait(60)
            with self.server.lock:
                if f"refresh-{len(used)}".encode() in body:
                    used.append(body)
                    status, reply = 200, {"access_token": jwt(exp=2**32, n=len(used)), "expires_in": 36_000}
                    reply |= {"refresh_token": f"refresh-{len(used)}", "scope": "user:inference user:profile"}
                else:
                    self.server.reused.append(body)
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(text := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_POST


@pytest.fixture
def tls(tmp_path):
    """Gives loopback some hosts' names in this namespace, so agents reach the mocks through the proxy."""
    assert "--inside" in psutil.Process(1).cmdline(), "the mount below needs offline.sh's namespaces"
    names = ["platform.claude.com", "api.anthropic.com", "auth.openai.com", "chatgpt.com", "model.test"]
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n")

    def openssl(name, *options):
        request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key"
        argv = [*request.split(), "-out", f"{name}.pem", *options]
        subprocess.run(argv, cwd=tmp_path, check=True, capture_output=True)

    openssl("authority", "-addext=keyUsage=keyCertSign")
    extensions = "basicConstraints=CA:FALSE", f"subjectAltName=DNS:{',DNS:'.join(names)}"
    signed = ["-CA", "authority.pem", "-CAkey", "authority.key"]
    openssl("server", *signed, *(f"-addext={one}" for one in extensions))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")

    def secure(server):
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)

    env = dict.fromkeys(["NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"], str(tmp_path / "authority.pem"))
    subprocess.run(["mount", "--bind", tmp_path / "hosts", "/etc/hosts"], check=True)
    yield SimpleNamespace(secure=secure, env=env)
    subprocess.run(["umount", "/etc/hosts"], check=True)


@contextmanager
def token_server(tls):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 443), Tokens) as server:
        tls.secure(server)
        server.used, server.reused = [], []
        server.lock, server.asked, server.open = threading.Lock(), threading.Semaphore(0), threading.Event()
        server.open.set()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def expired_login(name, refresh):
    if name == "claude":
        scopes = ["user:inference", "user:profile"]
        return {
            "claudeAiOauth": {
                "accessToken": jwt(exp=1),
                "refreshToken": refresh,
                "expiresAt": 1,
                "scopes": scopes,
            }
        }
    tokens = {"id_token": jwt(email="a@example.com"), "access_token": jwt(exp=1), "refresh_token": refresh}
    return {"tokens": tokens | {"account_id": "a"}, "last_refresh": "2001-01-01T00:00:00Z"}


class Logins:
    def __init__(self, rig, server, env):
        self.rig, self.server, home = rig, server, rig.daemon.folder
        self.place = {"claude": ".claude/.credentials.json", "codex": ".codex/auth.json"}[rig.name]
        (home / self.place).parent.mkdir(exist_ok=True)
        self.env = dict(env)
        if rig.name == "claude":
            self.env["ANTHROPIC_BASE_URL"] = rig.model.url

        def refuse_expired(api, path, headers, raw, reply_to=rig.model.reply_to):
            if headers["authorization"] == f"Bearer {jwt(exp=1)}":
                return Error(401, body={"error": {"message": "It has expired."}})
            return reply_to(api, path, headers, raw)

        rig.model.reply_to = refuse_expired

    def file(self, session=None):
        home = (
            self.rig.daemon.home / "sessions" / session.id / "sandbox/home"
            if session
            else self.rig.daemon.folder
        )
        return home / self.place

    def expire(self):
        self.file().write_text(json.dumps(expired_login(self.rig.name, f"refresh-{len(self.server.used)}")))

    def session(self, *, sandbox):
        return self.rig.daemon.session(provider=self.rig.name, setEnv=self.env, sandbox=sandbox)

    def reaches(self, token, *sessions):
        until(lambda: all(token in self.file(one).read_text() for one in (None, *sessions)))


@pytest.fixture
def logins(tmp_path, name, tls):
    with token_server(tls) as server, rigs.rig(tmp_path, name) as rig:
        yield Logins(rig, server, tls.env)


@pytest.mark.agents("claude", "codex")
def test_login_that_is_refreshed_on_one_side_stays_valid_on_the_others(logins):
    rig, sessions = logins.rig, []
    for number, sandbox in enumerate([True, False, True], 1):
        logins.expire()
        sessions.append(session := logins.session(sandbox=sandbox))
        assert session.run(rig.cue("Hello.")) == "Hello."
        logins.reaches(f"refresh-{number}", sessions[0])
    assert [one.run(rig.cue("Again.")) for one in sessions] == ["Again."] * 3
    assert len(logins.server.used) == 3 and not logins.server.reused
    sessions[0].call("session.suspend")
    until(lambda: not logins.file(sessions[0]).exists())


@pytest.mark.agents("claude", "codex")
def test_login_that_is_refreshed_while_the_daemon_is_dead_reaches_the_others(logins):
    rig, server = logins.rig, logins.server
    logins.expire()
    (idle := logins.session(sandbox=True)).run(rig.cue("Hello."))
    idle.call("session.suspend")
    server.open.clear()
    server.asked.acquire()
    logins.expire()
    idle.start(rig.cue("Refreshed."))
    assert server.asked.acquire(timeout=60)
    rig.daemon.kill()
    server.open.set()
    logins.reaches("refresh-2")
    rig.daemon.start()
    assert logins.session(sandbox=False).run(rig.cue("Outside.")) == "Outside." and not server.reused


@pytest.mark.agents("claude", "codex")
def test_agents_that_need_a_refresh_at_the_same_moment_use_the_token_once_and_all_go_on(logins):
    rig, server = logins.rig, logins.server
    logins.expire()
    # Codex takes no lock, so one that runs outside can lose a race to any other.
    sessions = [logins.session(sandbox=sandbox) for sandbox in (True, True, rig.name == "codex")]
    for session in sessions:
        session.run(rig.cue("Hello."))
        session.call("session.suspend")
    server.open.clear()
    server.asked.acquire()
    logins.expire()
    cue = rig.cue("Again.")
    turns = [session.start(cue) for session in sessions]
    assert server.asked.acquire(timeout=60) and not server.asked.acquire(timeout=3)
    server.open.set()
    ends = [session.ended(turn) for session, turn in zip(sessions, turns, strict=True)]
    assert [end["outcome"] for end in ends] == ["completed"] * 3, [end.get("error") for end in ends]
    logins.reaches("refresh-2", *sessions[:2])
    assert not server.reused and not list(logins.file().parent.glob("*.lock"))
