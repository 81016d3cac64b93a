"""`[[defaults]]`, `run --profile` and `run --dry-run`."""

import json

import pytest

from support.daemon import Daemon

CONFIG = """
[[defaults]]
provider = "scripted"
Max-Turns = 3

[[defaults]]
profile = "night"
land = true
until = "false"
max_time = "8h"
on_limit = "demo,wait"
env = {{ TOKEN = "secret" }}

[[defaults]]
profile = "Night"
directory = "{repository}"
until = "test -e ours"

[[defaults]]
profile = "Night"
directory = "{repository}/lib"
max_tokens = 9
"""


@pytest.fixture
def daemon(tmp_path, repository):
    """Its daemon is not started."""
    return Daemon(tmp_path, CONFIG.format(repository=repository.path))


def in_force(daemon, *arguments):
    done = daemon.cli("run", "--dry-run", "--json", *map(str, arguments))
    assert done.returncode == 0, done.stderr
    return {name: (one["value"], one["from"]) for name, one in json.loads(done.stdout).items()}


def test_later_tables_beat_earlier_ones_and_flags_beat_all(daemon, repository, tmp_path):
    assert in_force(daemon) == {"provider": ("scripted", "defaults.1"), "max_turns": ("3", "defaults.1")}
    assert in_force(daemon, "--profile", "night")["until"] == ("false", "defaults.2")
    repository.git("worktree", "add", tmp_path / "elsewhere")
    for folder in (repository.path / "lib", tmp_path / "elsewhere/lib"):
        options = in_force(daemon, "--profile", "NIGHT", "--cwd", folder, "--max-turns", 5, "--no-land")
        assert options["until"] == ("test -e ours", "defaults.3") and "land" not in options
        assert options["max_tokens"][1] == "defaults.4"
        assert options["max_turns"] == ("5", "command line") and options["env"] == (["TOKEN=…"], "defaults.2")
    assert "--max-time   8h" in daemon.cli("run", "--dry-run", "--profile", "night").stdout
    assert not (daemon.home / "daemon.json").exists()


def test_job_runs_with_its_profile_and_a_client_gets_the_same_options(daemon, repository):
    for setting in (["user.name", "A"], ["user.email", "a@a"]):
        repository.git("config", *setting)
    with daemon:
        options = "--profile", "night", "--cwd", repository.path
        assert "--no-land drops it" in daemon.cli("run", *options, "go").stderr
        done = daemon.cli("run", *options, "--worktree", "w", '[["file", "ours", "1"]]')
        assert done.returncode == 0 and (repository.path / "ours").exists(), done.stderr
        found = daemon.connect().call("defaults.get", cwd=str(repository.path), profile="night")
        assert (found["options"]["until"], found["tables"]["until"]) == ("test -e ours", 3)
        token = daemon.env | {
            "TURNKEEPER_HOME": str(repository.path),
            "TURNKEEPER_TOKEN_FILE": str(daemon.home / "token"),
        }
        remote = daemon.cli("run", "--url", f"{daemon.url}/rpc", *options, "--dry-run", env=token)
        assert "test -e ours" in remote.stdout, remote.stderr


def test_unknown_profile_is_refused_with_those_that_exist(daemon):
    done = daemon.cli("run", "--profile", "nigth", "go")
    assert done.returncode == 1 and "no profile `nigth`" in done.stderr and "Night" in done.stderr


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (
            'untill = "make"',
            "Did you mean `until`?",
        ),
        ("max_turns = 0", "`defaults.5.max_turns`"),
        ('max_time = "soon"', "is not a time"),
        ('land = "yes"', "must be true or false"),
        ("until = true", "cannot be true or false"),
        ('approve = ["all"]', "takes one value"),
        ('on_limit = "wait,demo"', "fail or wait only last"),
        ('cwd = "/"', "is not an option that can have a default"),
        ("until = 2026-01-01", "must be text"),
    ],
)
def test_config_check_checks_each_table_as_it_would_the_flags(daemon, line, complaint):
    with (daemon.home / "config.toml").open("a") as config:
        config.write(f'[[defaults]]\nprofile = "other"\n{line}\n')
    done = daemon.cli("config", "check")
    assert done.returncode == 1 and complaint in done.stderr


def test_config_check_passes_good_defaults(daemon):
    assert daemon.cli("config", "check").returncode == 0


def test_deny_rule_holds_in_the_users_own_worktree_as_the_directorys_defaults_do(tmp_path, repository):
    repository.git("worktree", "add", "-q", "-b", "feature", str(feature := tmp_path / "feature"))
    (forged := tmp_path / "forged").mkdir()
    (forged / ".git").write_bytes((feature / ".git").read_bytes())
    place = f'directory = "{repository.path}"'
    config = (
        f'[[defaults]]\n{place}\napprove = "all"\n[[rules]]\n{place}\naction = "deny"\ncommand = "git push *"'
    )
    with Daemon(tmp_path / "user", config) as daemon:
        assert "approve" in in_force(daemon, "--cwd", feature) and not in_force(daemon, "--cwd", forged)
        judged = daemon.connect().call(
            "rule.test", command="git push origin", cwd=str(feature), approve="all"
        )
        assert judged["verdict"] == "deny"
