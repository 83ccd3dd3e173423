"""`Read`, and the hints that follow a miss."""

import pytest

from harness.tools import edit, read, view_image
from tests.tools.puppet import Rig

CODE = "import os\n\n\ndef total(items):\n\tresult = sum(item.price for item in items)  \n\treturn result\n"


@pytest.fixture
def rig(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/shop.py").write_text(CODE)
    return Rig([read(), edit(), view_image()], tmp_path, max_result_tokens=200)


async def test_lines_are_numbered_as_grep_numbers_them(rig, tmp_path):
    (tmp_path / "a").write_bytes("\ufeffone\r\ntw\fo\nthree".encode())
    assert await rig.one("Read", path="a", offset=0) == ("completed", "1\tone\n2\ttw\fo\n3\tthree")
    page = await rig.one("Read", path="a", offset="2", limit=1)
    assert page == ("completed", "2\ttw\fo\n[lines 2-2 of 3; the next offset is 3]")


async def test_following_the_offsets_reads_every_line_once(rig, tmp_path):
    (tmp_path / "a").write_text("".join(f"é{number}\n" for number in range(300)))
    offset, seen = "1", []
    while offset:
        *lines, footer = (await rig.one("Read", path="a", offset=offset))[1].split("\n")
        offset, seen = footer.partition("offset is ")[2].rstrip("]"), seen + lines
    assert seen == [f"{number + 1}\té{number}" for number in range(300)]


@pytest.mark.parametrize(
    ("content", "arguments", "said"),
    [
        (b"", {}, "the file is empty"),
        (b"a\n", {"offset": 2}, "past the last line, which is 1"),
        (b"a\n", {"limit": -1}, "limit must be a whole number"),
        (b"a\0", {}, "binary or UTF-16"),
        (b"a" * 9000, {}, "has 9,000 bytes, and only its start is shown"),
    ],
    ids=range(5),
)
async def test_what_cannot_be_shown_is_explained(rig, tmp_path, content, arguments, said):
    (tmp_path / "a").write_bytes(content)
    assert said in (await rig.one("Read", path="a", **arguments))[1]


@pytest.mark.parametrize(
    ("old", "hint"),
    [
        (
            "    result = sum(item.price for item in items)\n    return result",
            "lines 5-6, differs only in white",
        ),
        (
            "def total(things):\n\tresult = sum(item.price for item in things)",
            "lines 4-5, differs:\ndef total(i",
        ),
        ("sum(item.prize for", "line 5, differs:\n\tresult = sum(item.price for item in items)  "),
    ],
)
async def test_a_missed_edit_shows_the_nearest_match_and_changes_nothing(rig, tmp_path, old, hint):
    status, text = await rig.one("Edit", path="src/shop.py", old=old, new="x")
    assert (status, hint in text, (tmp_path / "src/shop.py").read_text()) == ("failed", True, CODE)


async def test_nothing_is_offered_when_nothing_is_near(rig):
    assert "nearest" not in (await rig.one("Edit", path="src/shop.py", old="class Zebra(Quux):", new="x"))[1]
    assert "nearest" not in (await rig.one("Read", path="src/zebra.c"))[1]


async def test_a_missing_file_names_the_nearest(rig, tmp_path):
    (tmp_path / "Shot 9.41\u202fAM.png").touch()
    assert '"Shot 9.41\\u202fAM.png"' in (await rig.one("ViewImage", path="Shot 9.41 AM.png"))[1]
    assert (await rig.one("Read", path="Src/shops.py"))[1].endswith("nearest name is src/shop.py")
    assert (await rig.one("Edit", path="src/shop.pyi", old="a", new="b"))[1].endswith("is src/shop.py")
