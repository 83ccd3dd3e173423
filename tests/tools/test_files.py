import os
import random
import stat
from codecs import BOM_UTF8

import pytest

from harness.tools import edit, view_image, write
from tests.tools.puppet import Rig, batch, call


@pytest.fixture
def rig(tmp_path):
    return Rig([write(), edit(), view_image()], tmp_path)


async def test_write_makes_directories_and_an_ordinary_file(rig, tmp_path):
    (tmp_path / "usual").touch()
    assert await rig.one("Write", path="a b/é/f", content="é\r\n\n") == ("completed", "Saved a b/é/f.")
    assert (tmp_path / "a b/é/f").read_bytes() == "é\r\n\n".encode()
    assert (tmp_path / "a b/é/f").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"x\n", b"a\nb\n"), (b"x\r\n", b"a\r\nb\r\n"), (BOM_UTF8 + b"x\r\n", BOM_UTF8 + b"a\r\nb\r\n")],
)
async def test_write_keeps_the_style_and_mode_of_what_it_replaces(rig, tmp_path, before, after):
    (file := tmp_path / "f").write_bytes(before)
    file.chmod(0o750)
    await rig.one("Write", path="f", content="a\nb\n")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (after, 0o750)


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\nb\nc", "a\nb", "x\ny", b"x\ny\nc"),
        (b"a\r\nb\r\nc", "a\nb", "x\ny\nz", b"x\r\ny\r\nz\r\nc"),
        (b"a\r\nb\r\n", "b", "x\ny", b"a\r\nx\r\ny\r\n"),
        (b"a\r\nb\r\nc\r\n", "\nb\n", "", b"ac\r\n"),
        (b"a\nb\n", "a\r\nb", "x\r\ny", b"x\ny\n"),
        (b"a\r\nb\nc\nd\r\ne\r\n", "b\nc", "x\ny", b"a\r\nx\ny\nd\r\ne\r\n"),
        (BOM_UTF8 + b"a\r\n", "a", "x", BOM_UTF8 + b"x\r\n"),
        (b"caf\xe9 a\x00", " a", " x", b"caf\xe9 x\x00"),
        ("é a".encode() + b"\xff", "a", "u", "é u".encode() + b"\xff"),
        (b"a.c abc", "a.c", r"\1\g<0>$&", rb"\1\g<0>$& abc"),
    ],
)
async def test_edit_changes_only_what_it_names(rig, tmp_path, before, old, new, after):
    (file := tmp_path / "f").write_bytes(before)
    file.chmod(0o750)
    assert await rig.one("Edit", path="f", old=old, new=new) == ("completed", "Saved f.")
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (after, 0o750)


async def test_replacing_all_agrees_with_str_replace_for_either_line_end(rig, tmp_path):
    rng, calls, expected = random.Random(5), [], {}
    for number in range(40):
        head, old, new, tail = ("".join(rng.choices("aé\n", k=size)) for size in (9, 2, 3, 9))
        content, end = f"{head}{old}{tail}\n", rng.choice(["\n", "\r\n"])
        (tmp_path / str(number)).write_text(content, "utf-8", newline=end)
        expected[str(number)] = content.replace(old, new).replace("\n", end).encode()
        calls.append(call("Edit", path=str(number), old=old, new=new, all=True))
    await rig.run(*calls)
    assert {file.name: file.read_bytes() for file in tmp_path.iterdir()} == expected


async def test_edits_to_one_file_apply_in_call_order_by_any_name_and_past_a_failure(rig, tmp_path):
    (tmp_path / "link").symlink_to("f")
    names = ["f", "./f", "link", str(tmp_path / "f")]
    edits = [call("Edit", path=names[n % 4], old=f"<{n}>", new=f"{n} <{n + 1}>") for n in range(20)]
    edits.insert(7, call("Edit", path="f", old="absent", new=""))
    results = await rig.run(call("Write", path="f", content="<0>"), *edits)
    assert [result.call for result in results if result.status != "completed"] == ["c9"]
    assert (tmp_path / "f").read_text() == " ".join(map(str, range(20))) + " <20>"


@pytest.mark.parametrize(
    ("tool", "arguments", "status", "why"),
    [
        ("Edit", {"old": "b", "new": "x"}, "failed", "`old` was not found"),
        ("Edit", {"old": "a", "new": "x"}, "failed", "more than once, first on lines 1 and 2"),
        ("Edit", {"old": "zz", "new": "x"}, "failed", "more than once"),
        ("Edit", {"old": "a", "new": "x", "path": "no/f"}, "failed", "No such file"),
        ("Edit", {"old": "", "new": "x"}, "refused", "old must not be empty"),
        ("Edit", {"old": "a", "new": "a"}, "refused", "are the same"),
        ("Edit", {"old": "a\r\n", "new": "a\n"}, "refused", "line ends aside"),
        ("Edit", {"old": "a", "new": None}, "refused", "new must be a string"),
        ("Edit", {"old": "a", "new": "x", "all": "no"}, "refused", "all must be true or false"),
        ("Write", {}, "refused", "content must be a string"),
        ("Write", {"content": "", "append": True}, "refused", "takes path, content, not 'append'"),
        ("Write", {"content": "", "path": "f\0"}, "refused", "path must name a file"),
        ("Write", {"content": "", "path": "new/"}, "refused", "path must name a file"),
        ("Write", {"content": "", "path": "."}, "failed", "Is a directory"),
        ("Write", {"content": "", "path": "x" * 300}, "failed", "too long"),
        ("ViewImage", {}, "failed", "Cannot view f: it is not a PNG"),
        ("ViewImage", {"path": "gone.png"}, "failed", "No such file"),
    ],
)
async def test_a_bad_call_is_told_why_and_changes_nothing(rig, tmp_path, tool, arguments, status, why):
    (tmp_path / "f").write_text("a\na zzz")
    result = await rig.one(tool, **{"path": "f", **arguments})
    assert result[0] == status and why in result[1]
    assert (os.listdir(tmp_path), (tmp_path / "f").read_text()) == (["f"], "a\na zzz")


@pytest.mark.parametrize(("encoding", "new"), [("utf-16", "2"), ("cp1252", "ü")])
async def test_an_edit_does_not_mix_encodings(rig, tmp_path, encoding, new):
    (tmp_path / "f").write_text("café 1", encoding)
    status, why = await rig.one("Edit", path="f", old="1", new=new)
    assert status == "failed" and "not UTF-8" in why
    assert (tmp_path / "f").read_text(encoding) == "café 1"


@pytest.mark.parametrize(
    ("content", "old", "new"),
    [
        ("ﾃｽﾄ ﾂｱ x".encode("shift_jis"), "x", "日本"),
        ("一些文字 x".encode("gbk"), "x", "日本"),
        ("表 x".encode("shift_jis"), "\\", "/"),
        ("功 x".encode("big5"), "\\", "/"),
        ("ß x".encode("gb18030"), "8", "9"),
        ("日本 x".encode("iso2022_jp"), "F", "G"),
        ("ab x".encode("utf-16-le"), "x", "yz"),
        ("ab x".encode("utf-32-be"), "x", "yz"),
    ],
)
async def test_an_edit_never_mistakes_a_byte_of_another_encoding(rig, tmp_path, content, old, new):
    (tmp_path / "f").write_bytes(content)
    status, why = await rig.one("Edit", path="f", old=old, new=new)
    assert status == "failed" and "not UTF-8" in why
    assert (tmp_path / "f").read_bytes() == content


@pytest.mark.parametrize("step", [("Edit", {"old": "a", "new": "b"}), ("Write", {"content": "b"})])
async def test_splitting_a_hard_link_is_said(rig, tmp_path, step):
    (tmp_path / "f").write_text("a")
    os.link(tmp_path / "f", tmp_path / "g")
    status, said = await rig.one(step[0], path="f", **step[1])
    assert status == "completed" and "2 hard links" in said
    assert [(tmp_path / name).read_text() for name in "fg"] == ["b", "a"]


def test_a_predicate_sees_the_default_of_all():
    tool, arguments = edit(needs_approval=lambda call: call["all"]), {"path": "f", "old": "a", "new": "b"}
    assert not tool.translate(arguments).needs_approval
    assert tool.translate(arguments | {"all": True}).needs_approval


async def test_an_edit_cannot_blow_a_file_up(rig, tmp_path):
    (tmp_path / "f").write_text("a" * 100_000)
    status, why = await rig.one("Edit", path="f", old="a", new="b" * 1000, all=True)
    assert status == "failed" and "would be larger than" in why


async def test_later_edits_wait_behind_one_that_needs_approval(tmp_path):
    rig = Rig([write(needs_approval=lambda arguments: arguments["path"] == "f"), edit()], tmp_path, grace=0)
    calls = call("Write", path="f", content="a"), call("Edit", path="f", old="a", new="b")
    async with rig.agent.open() as session:
        await session.send(batch(*calls))
        assert (await session.wait()).status == "needs_approval"
        assert os.listdir(tmp_path) == []
        await session.approve("c1")
    assert (tmp_path / "f").read_text() == "b"
