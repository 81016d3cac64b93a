"""Which variables pass, and that a set of them is never split."""

import pytest

from turnkeeper.providers.config.environment import Environment, without_the_callers_own

LOGIN = ["OAUTH_TOKEN", "API_KEY", "BASE_URL"]
DAEMONS = {"OAUTH_TOKEN": "daemon", "BASE_URL": "daemon", "OTHER": "daemon"}
AWS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}


@pytest.mark.parametrize(
    ("callers", "daemons", "expected"),
    [
        ({"API_KEY": "caller"}, DAEMONS, {"API_KEY": "caller"}),
        ({}, DAEMONS, {"OAUTH_TOKEN": "daemon", "BASE_URL": "daemon"}),
        ({}, {"BASE_URL": "daemon"}, {}),
    ],
)
def test_login_comes_whole_from_the_first_environment_that_has_a_key(callers, daemons, expected):
    assert Environment(callers, daemons).variables(login=LOGIN) == expected


def test_key_id_goes_with_its_secret():
    assert Environment(AWS).variables() == {}
    assert Environment(AWS, pass_env=["AWS_SECRET_ACCESS_KEY"]).variables() == AWS
    assert Environment({}, AWS, pass_env=["AWS_SECRET_ACCESS_KEY"]).variables() == AWS


def test_sessions_choices_override_the_providers():
    environment = Environment({"A": "caller", "B": "caller", "C": "caller"}, overrides={"A": "flag"})
    chosen = environment.chosen(env={"A": "config", "B": "config"})
    assert environment.variables(chosen) == {"A": "flag", "B": "config", "C": "caller"}


def test_variables_of_the_calling_process_are_dropped():
    names = ["GIT_INDEX_FILE", "CLAUDECODE", "TURNKEEPER_TREE_0AB", "TURNKEEPER_SESSION_FOLDER", "TMUX"]
    kept = dict.fromkeys(["GIT_SSH_COMMAND", "TURNKEEPER_HOME", "MAKEFLAGS"], "1")
    assert without_the_callers_own(dict.fromkeys(names, "1") | kept) == kept
    assert without_the_callers_own({"MAKEFLAGS": "--jobserver-auth=3,4", "MAKELEVEL": "1"}) == {}


def test_session_token_goes_only_with_its_own_secret():
    temporary, named = AWS | {"AWS_SESSION_TOKEN": "token"}, ["AWS_SECRET_ACCESS_KEY"]
    assert Environment(temporary, pass_env=named).variables() == temporary
    assert Environment(AWS, temporary, pass_env=named).variables() == AWS


def test_naming_a_variable_of_the_daemons_own_process_does_not_pass_it():
    assert Environment({}, {"GIT_DIR": "/x/.git"}, pass_env=["GIT_DIR"]).variables() == {}
