"""`-c` and short ids."""

import pytest

from harness.testing import ProviderServer
from tests.cli.show_kit import command
from tests.cli.test_chat import script


@pytest.fixture
def run(tmp_path):
    def start(folder, *arguments):
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        return command(
            "run", "-m", "chat/one", "--base-url", server.url, "-C", str(tmp_path / folder), *arguments
        )

    with ProviderServer(script) as server:
        yield start


def test_c_continues_the_last_session_of_this_repository_only(run, tmp_path):
    (tmp_path / "a/.git").mkdir(parents=True)
    for folder, name in (("a", "old"), ("a", "last"), ("b", "other")):
        run(folder, "--session", name, "hello")
    assert "session last, 2 turns" in run("a/src", "-c", "more")[2]
    code, _, error = run("c", "-c", "more")
    assert code == 2 and "no session to continue" in error
    assert "exclude each other" in run("a", "-c", "--session", "old", "more")[2]


def test_only_a_generated_id_can_be_shortened_and_only_if_no_other_begins_so(run):
    for name in ("abcd00000000", "abcd11111111", "beef-2"):
        run("a", "--session", name, "hello")
    assert command("show", "abcd1")[1].startswith("session abcd11111111")
    assert "2 sessions begin with abcd" in command("show", "abcd")[2]
    assert command("show", "beef")[0] == 1
    run("a", "--session", "abcd", "hello")
    assert command("show", "abcd")[1].startswith("session abcd,")
