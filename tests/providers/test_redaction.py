import pytest

from turnkeeper.providers.redaction import is_secret, secrets_in


@pytest.mark.parametrize(
    "name",
    [
        *("PGPASSWORD", "SECRET_KEY_BASE", "GITHUB_PAT", "OPENAI_API_KEY_2", "NPM_AUTHTOKEN", "x-api-key"),
        *("DB_PASS", "GPG_PASSPHRASE", "MYSQL_PWD", "GITHUB_TOKEN_WORK", "VAULT_SECRET_ID", "token2"),
    ],
)
def test_names_of_keys(name):
    assert is_secret(name)


@pytest.mark.parametrize(
    "name",
    [
        *("PATH", "SSH_AUTH_SOCK", "MAX_TOKENS", "XAUTHORITY", "MONKEY", "KEYMAP", "TOKENIZERS_PARALLELISM"),
        *("PWD", "OLDPWD", "SSH_ASKPASS", "AWS_ACCESS_KEY_ID", "AWS_WEB_IDENTITY_TOKEN_FILE"),
        *("TIKTOKEN_CACHE_DIR", "OAUTH_TOKEN_URL", "GIT_CONFIG_KEY_10"),
    ],
)
def test_other_names(name):
    assert not is_secret(name)


def test_keys_in_an_mcp_servers_arguments_and_address():
    servers = [
        {"args": ["--api-key", "one", "--token=two", "--port", "1"]},
        {"url": "http://h/?a=b&api_key=three"},
    ]
    assert secrets_in({}, servers) == ["one", "two", "three"]
