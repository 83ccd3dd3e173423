"""A day's work in the chat: diffs, approvals, undo, attachments and the user's own commands."""

import pytest
import trio
from PIL import Image as Picture

from harness import FileStore
from harness.records.content import Document, Image
from harness.testing import audit
from tests.cli import test_chat
from tests.cli.show_kit import command
from tests.cli.test_chat import plain, streamed

chat, server = test_chat.chat, test_chat.server


@pytest.mark.parametrize("text", ["pkg/__init__.py", "__all__ and _a_b_", "call __main__."])
def test_underscores_in_a_reply_are_kept(text):
    assert text in plain(streamed(f"{text}\n\nafter\n", 3)[0])


async def test_each_interrupt_is_shown_once(chat, tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    async with chat() as user:
        await user.sees("> c1", "run sleep 60")
        await user.sees("\ninterrupted", "/stop")
        await user.sees("> c2", "run sleep 60")
        await user.sees("c3 completed", "edit")
        await user.sees("\ninterrupted", "/stop")
        await user.sees("Restored a.py.", "/undo")
    assert (user.screen + plain(user.view.take(200))).splitlines().count("interrupted") == 2


async def test_an_edit_is_shown_as_a_diff_and_undone(chat, server, tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    async with chat() as user:
        await user.sees("nothing to undo", "/undo")
        await user.sees("completed: Edit a.py\n    -x = 1\n    +x = 2", "edit")
        await user.sees("one heard")
        await user.sees("Restored a.py.", "/undo")
        await user.sees("heard", "so?")
    assert (tmp_path / "a.py").read_text() == "x = 1\n"
    assert "undid your file changes" in str(server.requests[-1].body)
    assert "Edit a.py\n              -x = 1\n              +x = 2" in await shown("s")
    assert '<span class="green">\n+x = 2</span>' in await shown("s", "--html")


async def shown(*arguments):
    return (await trio.to_thread.run_sync(command, "show", *arguments))[1]


async def test_always_approves_later_calls_of_that_kind_and_no_others(chat, tmp_path):
    async with chat(ask=["Bash"]) as user:
        await user.sees("until you leave: exactly this call", "run echo >> count")
        await user.sees("one heard", "/always c1")
        await user.sees("c2 completed", "run echo >> count")
        await user.sees("one heard")
        await user.sees("? c3", "run touch other")
        assert "? c2" not in user.screen
        await user.sees("now in the new session", "/new")
        await user.sees("? c1", "run echo >> count")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("count", "\n\n")]


async def test_a_new_session_keeps_the_options_from_the_log_but_not_the_conversation(chat, server):
    async with chat(ask=["Bash"]) as user:
        await user.sees("heard first", "first")
    async with chat(model=None, base_url=None) as user:
        await user.sees("now in the new session", "/new")
        await user.sees("? c1 Bash", "run true")
    assert [item.text for item in server.requests[-1].request.items] == ["run true"]


async def test_a_running_command_s_latest_lines_and_the_context_s_fullness_are_in_view(chat):
    async with chat(context_window=20_000) as user:
        user.type("run seq 100; sleep 60")
        with trio.fail_after(20):
            while "| 100" not in (live := plain(user.view.live(100, 24))):
                await trio.sleep(0.05)
        assert "| 95" in live and "| 94" not in live
        assert 3 <= int(live.partition("context ")[2].partition("%")[0]) <= 15
        await user.sees("interrupted", "/stop")


async def test_files_and_images_are_attached_and_other_mentions_are_text(chat, server, tmp_path):
    Picture.new("RGB", (4, 4)).save(tmp_path / "a shot.png")
    (tmp_path / "notes.txt").write_text("the notes")
    (tmp_path / "bad.png").write_text("no image")
    async with chat() as user:
        await user.sees("bad.png", "see @bad.png")
        await user.sees("one heard", r"see @notes.txt, @a\ shot.png and @property")
    (request,) = server.requests
    assert "the notes" in str(request.body) and "data:image/png" in str(request.body)
    records = [record async for commit in FileStore().read("s") for record in commit.records]
    (message,) = (record.payload for record in records if record.tag == "input")
    assert [type(part) for part in message.content[1:]] == [Document, Image]


async def test_the_model_reads_the_user_s_command_with_the_next_message(chat, server, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "s3cr3t-Value-0123456789")
    async with chat() as user:
        await user.sees("! sleep 60", "!sleep 60")
        await user.sees("your command was interrupted", "/stop")
        await user.sees("[exit status 3]", "!echo $((6 * 7)) $SOME_TOKEN; exit 3")
        await user.sees("heard", "why?")
    (request,) = server.requests
    assert "\\n42 " in str(request.body) and "s3cr3t" not in str(request.body)
    assert (await audit(FileStore(), "s")).breaches == ()
