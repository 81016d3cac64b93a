import pytest

from turnkeeper.providers.redaction import is_secret, secrets_in


@pytest.mark.parametrize(
    "name", ["PGPASSWORD", "SECRET_KEY_BASE", "GITHUB_PAT", "OPENAI_API_KEY_2", "NPM_AUTHTOKEN"]
)
def test_names_of_keys(name):
    assert is_secret(name)


@pytest.mark.parametrize("name", ["PATH", "SSH_AUTH_SOCK", "MAX_TOKENS", "XAUTHORITY", "MONKEY", "KEYMAP"])
def test_other_names(name):
    assert not is_secret(name)


def test_keys_in_an_mcp_servers_arguments_and_address():
    servers = [
        {"args": ["--api-key", "one", "--token=two", "--port", "1"]},
        {"url": "http://h/?a=b&api_key=three"},
    ]
    assert secrets_in({}, servers) == ["one", "two", "three"]
