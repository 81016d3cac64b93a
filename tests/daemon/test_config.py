import json
import os

import pytest

from turnkeeper.daemon.config import Server, Supervision, load
from turnkeeper.daemon.system.config_file import BadConfig
from turnkeeper.protocol.home import Home
from turnkeeper.providers.config.presets import presets
from turnkeeper.providers.model.settings import VARIABLE

SAMPLE = """\
[server]
listen = "[::1]:80"
allowed_origins = ["https://Example.com:443/"]

[supervision]
cancel_grace = 1.5
kill_grace = "250ms"
start_timeout = "30m"

[providers.Mine]
kind = "acp"
command = ["bin/agent", "--name", "é b"]
env = { Mixed_Case = "1" }
"""


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.defpath})


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "config.toml").write_bytes(text.encode(encoding))
        return load(Home.at(tmp_path))

    return read


def test_no_file_gives_the_defaults(tmp_path):
    config = load(Home.at(tmp_path))
    assert (config.server, config.supervision) == (
        Server("127.0.0.1", 7433, frozenset(), any_port=True),
        Supervision(2, 2, 120),
    )
    assert list(config.providers) == [*presets(), "demo"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SAMPLE, "utf-8"),
        (SAMPLE.replace("\n", "\r\n"), "utf-8-sig"),
        (SAMPLE, "utf-16"),
        (SAMPLE.replace("[server]", "[Server]").replace('kind = "acp"', 'KIND = "ACP"'), "utf-8"),
        (SAMPLE.replace("cancel_grace", "cancel-grace").replace("30m", "0.5 H"), "utf-8"),
        (SAMPLE.replace('["bin/agent", "--name", "é b"]', "\"bin/agent --name 'é b'\""), "utf-8"),
    ],
)
def test_file_as_people_save_it(read, tmp_path, text, encoding):
    config = read(text, encoding)
    assert config.server == Server("::1", 80, frozenset({"https://example.com"}))
    assert config.supervision == Supervision(1.5, 0.25, 1800)
    command = config.providers["Mine"].command
    assert (command.argv, command.env["Mixed_Case"]) == ((f"{tmp_path}/bin/agent", "--name", "é b"), "1")


def test_number_may_be_in_quotes(read):
    assert read('[supervision]\nmax_processes = "8"').supervision.max_processes == 8


def test_tilde_is_the_users_home(read, monkeypatch):
    monkeypatch.setenv("HOME", "/home/u")
    assert read('[providers.a]\ncommand = "~/agent ~/x"').providers["a"].command.argv == (
        "/home/u/agent",
        "/home/u/x",
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n[server\n", "line 2"),
        ("[sever]", "`sever` is not a setting; did you mean `server`?"),
        ("server = 1", "`server` must be a table"),
        ("[supervision]\ncancel_grase = 1", "did you mean `cancel_grace`?"),
        ('[supervision]\nkill_grace = "soon"', "`supervision.kill_grace` must be a number of seconds"),
        ('[supervision]\nmax_processes = "many"', "must be a whole number"),
        ("[supervision]\nkill_grace = -1", "not -1"),
        ("[supervision]\nkill_grace = nan", "not nan"),
        ("[supervision]\nkill_grace = true", "must be a number"),
        ("[supervision]\nkill_grace = 1\nKILL_GRACE = 2", "given twice"),
        ("[supervision]\nstart_timeout = 0", "more than zero"),
        ('[server]\nlisten = "7433"', "`server.listen` must be an address and port"),
        ('[server]\nlisten = "127.0.0.1:99999"', "`server.listen` must be an address and port"),
        ('[server]\nlisten = "0.0.0.0:7433"', "loopback"),
        ('[server]\nallowed_origins = ["*"]', "needs origins like"),
        ('[providers]\ncommand = ["a"]', "[providers.NAME]"),
        ("[providers.a]", "`providers.a.command` must name a program"),
        ('[providers.a]\ncomand = ["a"]', "did you mean `command`?"),
        ('[providers.a]\nkind = "model"', '`providers.a.api` must be "anthropic", "openai" or "responses"'),
        ('[providers.a]\napi = "openai"\nbase_url = "localhost:8080"', "must be an address like"),
        ('[providers.openai]\napi_key_env = "sk-123"', "not the key itself"),
        ("[providers.openai]\nthinking = true", "does not apply"),
        ("[providers.openai]\nmax_steps = 0", "at least 1"),
        ("[providers.a]\ncommand = [1]", "list of strings"),
        ('[providers.a]\ncommand = "a \'b"', "No closing quotation"),
        ('[providers.a]\nkind = "telepathy"', "`providers.a.kind` is 'telepathy'"),
        ('[providers.a]\ncommand = ["a"]\nenv = { A = true }', "`providers.a.env.A` must be a string"),
    ],
)
def test_fault_is_named_with_its_file(read, text, cause):
    with pytest.raises(BadConfig, match=r"config\.toml") as caught:
        read(text)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("# port\n\n[Server]\r\nPort = 1", "server.Port"),
        ("supervision.cancel_grase = 1", "supervision.cancel_grase"),
        (
            '[providers.a]\ncommand = """\nx\n[providers.b]\ncomand = 1\n"""\n[providers.b] # ]\ncomand = 1',
            "providers.b.comand",
        ),
        ("[providers.a]\ncommand = [\n'a', # it's [\n]\n[providers.A]\n\ncommand = 1", "providers.A.command"),
        ('[providers."a.b"]\ncommand = "a\\""\nenv = { A = true }', "providers.a.b.env.A"),
        ("\n[providers.a]\nenv = {}", "providers.a.command"),
        (
            '[[rules]]\naction = "ask"\n[[hooks]]\ncommand = "x"\n[[rules]]\naction = "ask"\nkinnd = "x"',
            "rules.2.kinnd",
        ),
        ('[[hooks]]\ncommand = "x"\n[[hooks]]\ncommand = "x"\n[hooks.env]\nA = true', "hooks.2.env.A"),
        ('hooks = [\n{ command = "x" },\n{ command = "x", timout = 1 },\n]', "hooks.2.timout"),
    ],
)
def test_fault_is_named_with_its_dotted_key(read, text, key):
    with pytest.raises(BadConfig, match=f"config.toml: `{key}` "):
        read(text)


def test_other_encoding_is_named_with_its_line(read):
    with pytest.raises(BadConfig, match="not UTF-8 at line 12"):
        read(SAMPLE, "latin-1")


@pytest.mark.parametrize(
    ("api", "given", "used"),
    [
        ("openai", "http://127.0.0.1:8080", "http://127.0.0.1:8080/v1"),
        ("Responses", "https://a.example/v1/responses", "https://a.example/v1"),
        ("OpenAI", "https://a.example/api/v1/chat/completions", "https://a.example/api/v1"),
        ("anthropic", "https://a.example/v1/", "https://a.example"),
    ],
)
def test_base_url_as_people_paste_it_and_no_key_goes_there_unasked(read, api, given, used):
    os.environ |= {"OPENAI_API_KEY": "1", "ANTHROPIC_API_KEY": "2"}
    env = (
        read(f'[providers.a]\nkind = "model"\napi = "{api}"\nbase_url = "{given}"').providers["a"].command.env
    )
    assert json.loads(env[VARIABLE])["baseUrl"] == used and not any("KEY" in name for name in env)


def test_entry_with_a_presets_name_extends_it(read):
    os.environ["OPENAI_API_KEY"] = "1"
    env = read('[providers.openai]\nmodel = "m"').providers["openai"].command.env
    assert (json.loads(env[VARIABLE])["model"], env["OPENAI_API_KEY"]) == ("m", "1")


def test_bad_address_in_the_environment_costs_only_its_preset(read, caplog):
    os.environ |= {"OPENAI_API_KEY": "1", "OPENAI_BASE_URL": "127.0.0.1:11434/v1"}
    assert "openai" not in read("").providers and "OPENAI_BASE_URL must be" in caplog.text
