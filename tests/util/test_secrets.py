import pytest

from harness.util.secrets import mask


@pytest.mark.parametrize(
    "text",
    [
        "cannot reach postgresql://app:hunter2@db/shop",
        "redis://:hunter2@cache:6379",
        "amqp://app:a@hunter2@[::1]",
        "amqp://app:a/hunter2@db",
        "host=db password=hunter2 user=app",
        "Server=db;Pwd=hunter2;",
        "GET https://example.com/v1?a=1&api_key=hunter2&b=2",
        "GET https://example.com/v1?key=hunter2",
        "{'client_secret': 'a hunter2'}",
        '{"Authorization": "Bearer hunter2"}',
        "X-Api-Key: hunter2",
        "AWS_SECRET_ACCESS_KEY=hunter2",
        "Incorrect key: sk-proj-hunter2" + "a" * 20,
        "ghp_hunter2" + "a" * 30,
        "-----BEGIN RSA PRIVATE KEY-----\nhunter2\n-----END RSA PRIVATE KEY-----",
        "the server refused long-hunter2",
    ],
)
def test_a_secret_is_masked(text, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "long-hunter2")
    assert "hunter2" not in mask(text) and "[masked]" in mask(text)


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com:8443/users/ada@example.com",
        "ssh://git@example.com/repo",
        "Unexpected token: < at line 3",
        "Wrong password: try again",
        "max_tokens=100 is too low",
        "No such file: /home/ada/project/a.txt",
        "commit 8d7f748c1ba10f8d7f748c1ba10f8d7f748c1ba10",
    ],
)
def test_ordinary_text_is_left_alone(text, monkeypatch):
    monkeypatch.setenv("PWD", "/home/ada/project")
    assert mask(text) == text
