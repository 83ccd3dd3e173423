"""What typed lines do, with no terminal."""

import re
from contextlib import asynccontextmanager

import pytest
import trio

from harness import FileStore
from harness.cli.chat.conversation import Conversation, read_session
from harness.cli.chat.prose import settled
from harness.cli.chat.view import View
from harness.core.results import result_of
from harness.core.state import State
from harness.records.events import Event
from harness.testing import ProviderServer, audit, call
from harness.testing.server.faults import HttpError, Slow
from tests.cli.show_kit import HOSTILE


def script(request):
    text = request.items[-1].text
    if request.purpose == "summary":
        return "The gist."
    if text.startswith("run "):
        return [call("Bash", command=line) for line in text[4:].split(",")]
    if text == "edit":
        return [call("Edit", path="a.py", old="x = 1", new="x = 2")]
    special = {"slow": Slow("Let me think", 60), "fail": HttpError(400, "no such luck")}
    return special.get(text, f"{request.model} heard {text}")


def plain(output):
    return re.sub(r"\x1b\[[0-9;]*m", "", output)


class User:
    def __init__(self, view, keyboard):
        self.view, self.type, self.screen, self._seen = view, keyboard.send_nowait, "", 0

    async def sees(self, text, after=None):
        if after:
            self.type(after)
        with trio.move_on_after(20):
            while text not in self.screen[self._seen :]:
                await trio.sleep(0.01)
                self.screen += plain(self.view.take(200))
        assert text in self.screen[self._seen :]
        self._seen = self.screen.index(text, self._seen) + len(text)


@pytest.fixture
async def server():
    async with ProviderServer(script) as server:
        yield server


@pytest.fixture
def chat(server, tmp_path):
    @asynccontextmanager
    async def start(**given):
        options = {"model": "chat/one", "base_url": server.url, "workspace": tmp_path, "store": FileStore()}
        options |= given
        view, (keyboard, lines) = View(), trio.open_memory_channel(100)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Conversation(*await read_session("s", options), options, view).run, lines)
            yield User(view, keyboard)
            keyboard.send_nowait("/exit")

    return start


async def test_mistyped_commands_are_explained_and_create_no_session(chat):
    async with chat() as user:
        await user.sees("there is no /halp", "/halp")
        await user.sees("no call to approve", "/approve")
        await user.sees("nothing to fork", "/fork")
        await user.sees("nothing to compact", "/compact")
        await user.sees("not provider/name", "/model gpt")
        await user.sees("nothing is running", "/stop")
    assert not await FileStore().sessions()


async def test_one_call_is_approved_and_another_denied(chat, tmp_path):
    async with chat(ask=["Bash"]) as user:
        await user.sees('? c1 Bash {"command": "touch yes"}', "run touch yes,touch no")
        await user.sees("takes one of c1, c2", "/approve")
        await user.sees("takes one of c1, c2", "/approve c3")
        await user.sees("heard Not run: the user denied it. Not that one", "/deny c2 Not that one")
    async with chat() as user:
        await user.sees("? c1 Bash")
        await user.sees("c1 completed", "/approve")
    assert [path.name for path in tmp_path.iterdir()] == ["yes"]


async def test_a_cancel_spares_the_other_call_and_leaving_lets_it_run_on(chat, tmp_path):
    async with chat() as user:
        await user.sees("> c2", "run sleep 60,until [ -e go ]; do sleep 0.02; done; echo at last")
        await user.sees("Canceled: too slow", "/cancel c1 too slow")
        await user.sees("heard /usr/bin is a path", "/usr/bin is a path")
    assert "harness stop s" in user.view.take(200)
    (tmp_path / "go").touch()
    async with chat() as user:
        await user.sees("| at last")
    assert (await audit(FileStore(), "s")).breaches == ()


async def test_after_an_interrupt_the_model_is_not_asked_until_the_next_message(chat, server):
    async with chat() as user:
        user.type("slow")
        while "Let me think" not in user.view.live(80, 24):
            await trio.sleep(0.01)
            user.view.take(80)
        await user.sees("\ninterrupted", "/stop")
        await user.sees("the model is chat/two", "/model chat/two")
        await user.sees("two heard hello", "hello")
    assert [each.request.items[-1].text for each in server.requests] == ["slow", "hello"]


async def test_a_failure_a_new_model_a_compaction_and_a_fork(chat, server):
    async with chat() as user:
        await user.sees("one heard first", "first")
        await user.sees("no such luck", "fail")
        await user.sees("chat/two: HTTP 400", "/model chat/two")
        await user.sees("two heard second", "second")
        await user.sees("compaction:", "/compact")
        await user.sees("turns, not 99", "/fork 99")
        await user.sees("now in session copy", "/fork 1 copy")
        await user.sees("two heard third", "third")
    assert [item.text for item in server.requests[-1].request.items] == ["first", "one heard first", "third"]
    assert "The gist." not in user.screen
    assert {(info.id, info.closed) for info in await FileStore().sessions()} == {
        ("s", "done"),
        ("copy", "done"),
    }


@pytest.mark.parametrize(("second", "kept"), [("chat/two", 0.5), ("openai/two", None)])
async def test_body_holds_only_for_the_first_model_s_provider(chat, server, monkeypatch, second, kept):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    async with chat(body={"temperature": 0.5}) as user:
        await user.sees("one heard first", "first")
        await user.sees("the model is", f"/model {second}")
        await user.sees("c1 Bash", "run sleep 60")
        await user.sees("interrupted", "/stop")
        await user.sees("two heard again", "again")
    assert [each.body.get("temperature") for each in server.requests] == [0.5, kept, kept]


async def test_a_session_that_another_holds_is_tried_again_by_the_next_line(chat):
    async with chat() as second:
        async with chat() as first:
            await first.sees("heard mine", "mine")
            await second.sees("is busy", "and mine")
        await second.sees("heard again", "again")


def streamed(text, step):
    view = View()
    view.snapshot = lambda: result_of("s", State(), "working")
    view.fullness = lambda: ""
    output = ""
    for start in range(0, len(text), step):
        view.show(Event("text_delta", None, 0, text[start : start + step]))
        output += view.take(60)
    return output, view.live(60, 12)


def test_markdown_is_printed_block_by_block_however_it_is_cut():
    text = (
        "# Plan\n\nUse **this** List<String>.\n\n```py\na = 1\n\nb = 2\n```\n\n1. one\n\n2. two\n\nEnd\nof it"
    )
    for step in (1, 7, len(text)):
        printed, live = streamed(text, step)
        assert " ".join(plain(printed).split()) == "Plan Use this List<String>. a = 1 b = 2 1 one 2 two"
        assert "\x1b[1mthis" in printed and plain(live).startswith("End of it")
    assert settled("Title\n==") == ("", "Title\n==")


def test_a_block_taller_than_the_screen_shows_its_end():
    _, live = streamed("```\n" + "".join(f"line {n}\n" for n in range(500)), 1000)
    assert "line 499" in live and live.count("\n") < 12


def test_a_reply_cannot_steer_the_terminal():
    printed, live = streamed(f"{HOSTILE} &#x202e;&#13; [here](http://a.test/b)\n\n```\n{HOSTILE}\n", 5)
    assert plain(printed + live).replace("\n", "").isprintable()
    assert "http://a.test/b" in printed and r"\x1b[2J" in plain(live).replace("\n", "") + plain(printed)


def test_text_is_not_lost_however_deep_it_nests():
    printed, live = streamed("- " * 300 + "bottom\n\nafter\n", 1000)
    assert "bottom" in printed + live and "after" in printed + live


def test_a_table_keeps_a_word_that_is_wider_than_the_screen():
    printed, _ = streamed(f"| file |\n|---|\n| {'long/' * 20}end.txt |\n\nafter\n", 1000)
    assert f"{'long/' * 20}end.txt" in "".join(plain(printed).split())


def test_a_retry_voids_a_reply_only_if_one_was_shown():
    view = View()
    view.snapshot = lambda: result_of("s", State(), "working")
    for kind, text in (("text_reset", "HTTP 429"), ("text_delta", "Well"), ("text_reset", "cut")):
        view.show(Event(kind, None, 0, text))
    assert " ".join(plain(view.take(60)).split()) == "HTTP 429 Well that reply is void: cut"
