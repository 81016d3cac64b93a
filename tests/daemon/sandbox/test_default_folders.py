"""Without TURNKEEPER_HOME, the config has a folder of its own. It holds keys, and hooks that run outside."""

import pytest

from support.daemon import Daemon, refusal
from support.sandboxes import Yard, shell


@pytest.fixture(scope="module")
def yard(tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("user"), '[sandbox]\nread = ["~/.config"]')
    with daemon.in_default_folders():
        yield Yard(daemon, daemon.folder)


@pytest.mark.parametrize("folder", [".config", ".config/turnkeeper"])
def test_no_sandbox_may_hold_the_config(yard, folder):
    call, cwd = yard.daemon.connect().call, str(yard.home / folder)
    refused = refusal(call, "session.create", provider="scripted", cwd=cwd, sandbox=True)
    assert "Turnkeeper's own files" in str(refused)


def test_no_setting_shows_the_config_to_a_sandbox(yard):
    keys = yard.put(".config/turnkeeper/environment", "SOME_KEY=secret\n")
    other = yard.put(".config/tool/settings", "shown\n")
    assert shell(yard.session(), f"cat {keys} {other} 2>/dev/null") == "shown"
