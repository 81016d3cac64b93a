import pytest

from turnkeeper.providers.redaction import Redactor, is_secret, secrets_in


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


@pytest.mark.parametrize(
    ("value", "text", "shown"),
    [
        ("postgres://me:s3cr%40t-pw@h/db", "s3cr%40t-pw or s3cr@t-pw", "[redacted] or [redacted]"),
        ("postgres://me:postgres@h/db", "postgres://me:postgres@h", "postgres://me:[redacted]@h"),
        ("amqp://shop_dev:shop_dev@h", "shop_dev:shop_dev@h", "shop_dev:[redacted]@h"),
        (
            "redis://:a@b@h:1,redis://:c@i",
            "a@b c redis://:a@b@h :c@i",
            "a@b c redis://:[redacted]@h :[redacted]@i",
        ),
        ("Server=h;Password=s3cret-pw;Port=1", "Bad: s3cret-pw", "Bad: [redacted]"),
        ("host=h password=test", "test: host=h password=test", "test: host=h [redacted]"),
        ("http://h:8080/@me ssh://git@h", "http://h:8080/@me ssh://git@h", "http://h:8080/@me ssh://git@h"),
    ],
)
def test_password_inside_a_value_is_struck_and_a_common_word_only_in_its_place(value, text, shown):
    assert Redactor(secrets_in({"DATABASE_URL": value}, []))(text) == shown
    assert Redactor(secrets_in({}, [{"args": [value]}]))(text) == shown
