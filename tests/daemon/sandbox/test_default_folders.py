"""Without TURNKEEPER_HOME, the config has a folder of its own. It holds keys, and hooks that run outside."""

import pytest

from support.daemon import Daemon, prompt, refusal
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


def test_keys_that_are_kept_among_dotfiles_are_hidden_too(yard):
    keys, other = yard.put(".config/dots/keys", "SOME_KEY=secret\n"), yard.put(".config/dots/other", "shown")
    (link := yard.daemon.config.with_name("environment")).unlink(missing_ok=True)
    link.symlink_to(keys)
    assert shell(yard.session(), f"cat {keys} {other} 2>/dev/null") == "shown"


def test_home_may_be_behind_a_link(tmp_path):
    """As on systems whose /home leads to /var/home. The PATH brings that link into the sandbox."""
    (tmp_path / "var/user/bin").mkdir(parents=True)
    (tmp_path / "home").symlink_to("var")
    daemon = Daemon(tmp_path / "home/user")
    daemon.env["PATH"] += f":{daemon.folder}/bin"
    with daemon.in_default_folders():
        session = Yard(daemon, daemon.folder).session()
        session.call("job.start", prompt=prompt(["say", "."]), until="echo no; false", maxTurns=1)
        session.wait("job.ended")
        assert shell(session, f"cat {session.wait('job.checked')['log']}") == "no"
