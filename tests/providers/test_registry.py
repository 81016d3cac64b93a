"""Presets, the entries that extend them, and kinds from other packages."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest

from support.daemon import Daemon
from support.examples import blocks, install
from turnkeeper.providers.config.command import CannotStart, locate, read_command
from turnkeeper.providers.config.presets import presets
from turnkeeper.providers.config.table import BadSetting, Table
from turnkeeper.providers.registry import first_available, read_providers

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(config="", **env):
        monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), **env})
        return read_providers(Table(tomllib.loads(config), "providers."), tmp_path)

    return read


def sign_in(folder):
    folder.mkdir()
    (folder / ".credentials.json").write_text('\ufeff{"claudeAiOauth": {"accessToken": "t"}}')


@pytest.mark.parametrize(
    "text", ["", "{}", "[", "\udcff", '{"mcpOAuth": {"a": {"accessToken": "t"}}}', '{"claudeAiOauth": null}']
)
def test_login_file_that_holds_no_login_does_not_withhold_the_key(read, tmp_path, text):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/.credentials.json").write_text(text, errors="surrogateescape")
    assert read(ANTHROPIC_API_KEY="k")["claude"].command.env["ANTHROPIC_API_KEY"] == "k"
    assert read()["claude"].facts["login"] is False


@pytest.mark.parametrize(
    "entry", ['mine.command = "codex"', 'codex.model = "m"', 'openai.model = "m"', 'local.api = "openai"']
)
def test_adding_an_entry_does_not_change_the_default(read, tmp_path, entry):
    for name in ("claude", "codex"):
        (tmp_path / name).touch(0o700)
    assert first_available(read(entry, PATH=str(tmp_path))) == "claude"
    assert first_available(read(entry, PATH="/nowhere", ANTHROPIC_API_KEY="k")) == "anthropic"


def test_order_is_configured_then_tested_then_untested_then_demo(read):
    providers = read('mine.command = "a"\ngoose.args = "-v"', OPENAI_API_KEY="k")
    assert list(providers)[:4] == ["mine", "goose", "claude", "codex"] and list(providers)[-1] == "demo"
    assert [provider.facts["preset"] for provider in providers.values()][:3] == [False, False, True]
    tested = [provider.facts["tested"] for provider in list(providers.values())[2:-1]]
    assert tested == [True] * 10 + [False] * 7


def test_config_can_turn_off_what_a_preset_turns_on(read):
    assert read()["codex-acp"].cancel_leaves_tools_running
    assert not read("codex-acp.cancel_leaves_tools_running = false")["codex-acp"].cancel_leaves_tools_running


def test_each_preset_gets_only_its_own_keys_and_no_sign_of_another_agents_session(read):
    keys = ["GEMINI_API_KEY", "MISTRAL_API_KEY", "ANTHROPIC_API_KEY", "GITHUB_TOKEN"]
    names = [*keys, "CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CODEX_SANDBOX_NETWORK_DISABLED"]
    providers = read(**dict.fromkeys(names, "k"))
    passed = {
        name: providers[name].command.env.keys() - {"HOME", *one.env} for name, one in presets().items()
    }
    assert {name: found for name, found in passed.items() if found} == {
        "claude": {"ANTHROPIC_API_KEY"},
        "claude-acp": {"ANTHROPIC_API_KEY"},
        "gemini": {"GEMINI_API_KEY"},
        "vibe": {"MISTRAL_API_KEY"},
    }


@pytest.mark.parametrize("name", ["claude", "claude-acp"])
def test_shared_key_and_its_address_give_way_to_a_login_unless_the_config_names_them(read, tmp_path, name):
    shared = {"ANTHROPIC_API_KEY": "k", "ANTHROPIC_BASE_URL": "u"}
    providers = read(f'paid = {{preset = "{name}", pass_env = {list(shared)}}}', **shared)
    assert shared.items() <= providers[name].command.env.items()
    assert "ANTHROPIC_API_KEY" not in read(**shared, CLAUDE_CODE_OAUTH_TOKEN="t")[name].command.env
    sign_in(tmp_path / ".claude")
    from_preset = {"CLAUDE_CODE_EMIT_SESSION_STATE_EVENTS"} if name == "claude" else set()
    assert providers[name].command.env.keys() == {"HOME", *from_preset}
    assert shared.items() <= providers["paid"].command.env.items()


def test_login_is_judged_by_keys_and_files_alone(read, tmp_path):
    providers = read(GEMINI_API_KEY="k", ANTHROPIC_BASE_URL="u")
    assert [providers[name].facts["login"] for name in ("claude", "gemini", "goose")] == [False, True, None]
    sign_in(tmp_path / ".claude")
    assert providers["claude"].facts["login"] is True


def test_second_account_that_is_signed_in_does_not_get_the_firsts_token(read, tmp_path):
    token, entry = "CLAUDE_CODE_OAUTH_TOKEN", 'preset = "claude"\nenv.CLAUDE_CONFIG_DIR = "~/w"'
    providers = read(f'[work]\n{entry}\n[named]\n{entry}\npass_env = "{token}"', **{token: "t"})
    for folder in ("w", ".claude"):
        sign_in(tmp_path / folder)
    assert [token in providers[n].command.env for n in ("claude", "work", "named")] == [True, False, True]


def test_second_account_has_its_own_login_and_commands(read, tmp_path):
    entry = (
        '[work]\npreset = "Claude"\ncommand = "/opt/claude"\nmodel = "opus"\nenv.CLAUDE_CONFIG_DIR = "~/w"'
    )
    work = read(entry)["work"]
    sign_in(tmp_path / ".claude")
    assert (work.kind, work.command.argv, work.facts["login"]) == (
        "claude",
        ("/opt/claude", "--model", "opus"),
        False,
    )
    assert work.facts["signIn"] == f"env CLAUDE_CONFIG_DIR={tmp_path}/w /opt/claude auth login"
    assert work.facts["resume"][2:] == ["/opt/claude", "--resume", "{id}"]


@pytest.mark.parametrize(
    ("entry", "kind", "argv"),
    [
        ('gemini.args = "--sandbox"', "acp", ("gemini", "--acp", "--sandbox")),
        ('gemini.command = "/opt/gemini"', "acp", ("/opt/gemini", "--acp")),
        ('gemini.command = ["wrapper", "x"]', "acp", ("wrapper", "x")),
        ('mine.kind = "codex"', "codex", ("codex",)),
        ('claude = {kind = "acp", command = "adapter"}', "acp", ("adapter",)),
    ],
)
def test_entry_extends_a_preset(read, entry, kind, argv):
    provider = next(iter(read(entry).values()))
    assert (provider.kind, provider.command.argv) == (kind, argv)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('a.preset = "clod"', "must be one of: claude, codex"),
        ('a = {preset = "claude", kind = "codex"}', "is of the kind 'claude'"),
        ('opencode.model = "m"', "Choose it for each session"),
        ('claude.auth_method = "key"', "is not a setting"),
        ('a.kind = "telepathy"', "the installed kinds are: acp, claude, codex, model"),
    ],
)
def test_fault_is_named(read, entry, cause):
    with pytest.raises(BadSetting, match=cause):
        read(entry)


def test_agent_installed_later_is_found_without_being_run(tmp_path):
    with Daemon(tmp_path, env={"PATH": str(tmp_path)}) as daemon:

        def available():
            return [p["name"] for p in daemon.connect().call("provider.list")["providers"] if p["available"]]

        assert available() == ["scripted", "demo"]
        (tmp_path / "codex").write_text(f"#!/bin/sh\necho >{tmp_path}/ran")
        (tmp_path / "codex").chmod(0o755)
        assert available() == ["scripted", "codex", "demo"] and not (tmp_path / "ran").exists()


def test_native_translator_is_imported_only_when_a_session_needs_it(tmp_path):
    script = """if True:
        import pathlib, sys
        from turnkeeper.providers import interface, registry as kinds
        from turnkeeper.providers.config import table
        providers = kinds.read_providers(table.Table({}), pathlib.Path())
        for name in ("claude", "codex"):
            print(f"turnkeeper.providers.{name}" in sys.modules)
            print(type(providers[name].translator(interface.Opening("/", [], None))).__name__)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], env={"HOME": str(tmp_path)}, text=True)
    assert printed.split() == ["False", "ClaudeTranslator", "False", "CodexTranslator"]


def test_every_preset_is_in_the_manual():
    page = (DOCS / "providers.md").read_text()
    assert [name for name in presets() if f"`{name}`" not in page] == []


def test_the_manuals_example_kind_works(tmp_path):
    code, project, config = blocks(DOCS / "adding-a-kind.md")
    (tmp_path / "turnkeeper_lines.py").write_text(code)
    install(tmp_path, tomllib.loads(project)["project"]["entry-points"])
    mute = '[providers.mute]\nkind = "lines"\ncommand = "sleep 300"'
    with Daemon(tmp_path, f"{config}\n{mute}", {"PYTHONPATH": str(tmp_path)}, cancel_grace=0.2) as daemon:
        session = daemon.session(provider="shout")
        assert session.run("hello\nthere") == "HELLO THERE"
        assert daemon.session(provider="shout", sandbox=True).run("inside").endswith("INSIDE")
        session = daemon.session(provider="mute")
        assert session.cancel(session.start("hello"))["forced"] is True

        session = daemon.session(provider="shout")
        (agent := psutil.Process(session.get()["process"]["pid"])).suspend()
        turn = session.start("through a crash")
        daemon.kill()
        agent.resume()
        session = daemon.start().attach(session)
        assert session.ended(turn)["outcome"] == "completed" and session.events.said() == "THROUGH A CRASH"
        assert session.get()["process"]["pid"] == agent.pid


def test_kind_whose_package_is_broken_is_named(read, tmp_path, monkeypatch):
    install(tmp_path, {"turnkeeper.kinds": {"broken": "no_such_module:read"}})
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BadSetting, match=r"failed to load .*no_such_module"):
        read('a.kind = "broken"')


@pytest.mark.parametrize("key", ["command", "setup"])
@pytest.mark.parametrize("program", ["no-such-program", "./no-such-program"])
def test_missing_program_is_blamed_on_the_key_that_names_it(tmp_path, key, program):
    with pytest.raises(CannotStart, match=f"`{key}` in config.toml"):
        locate(read_command(Table({key: program}), tmp_path, key))
