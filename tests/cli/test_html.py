"""The page, as Chromium lays it out."""

import io
import shutil
from contextlib import ExitStack

import PIL.Image
import pytest
import trio

import harness
from harness.records import log
from harness.records.content import Text
from harness.records.inputs import Input, Message
from tests.cli.show_kit import HOSTILE, command, opening, reply, save, save_eventful


@pytest.fixture
def visit(tmp_path):
    """Playwright keeps an asyncio loop running, so it starts only once the page is written."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium")

    def run(session):
        path = tmp_path / "page.html"
        path.write_text(command("show", session, "--html")[1], "utf-8")
        driver = stack.enter_context(playwright.sync_playwright())
        browser = stack.enter_context(driver.chromium.launch(executable_path=chromium))
        page = browser.new_page(offline=True)
        page.on("request", lambda request: fetched.append(request.url))
        page.on("console", lambda message: fetched.append(message.text))
        page.goto(path.as_uri())
        assert fetched == [path.as_uri()]
        return page

    fetched = []
    with ExitStack() as stack:
        yield run


def span(page, selector):
    """As shares of the track."""
    track, box = (page.locator(each).first.bounding_box() for each in (".track", selector))
    left = (box["x"] - track["x"]) / track["width"]
    return left, left + box["width"] / track["width"]


def test_bars_stand_at_their_times_and_hostile_text_stays_text(visit):
    save_eventful("s", HOSTILE, tool=HOSTILE)
    page = visit("s")

    for name, seconds in {
        "turn-1": (0, 2),
        "call-c1": (2, 14),
        "call-c2": (2, 6),
        "turn-4": (14, 16),
    }.items():
        assert span(page, f".bar[href='#{name}']") == pytest.approx([s / 20 for s in seconds], abs=0.005)
    assert span(page, ".mark.crash")[0] == pytest.approx(8 / 20, abs=0.005)
    assert span(page, ".mark.compaction")[0] == pytest.approx(16 / 20, abs=0.005)
    assert page.locator("tbody tr").first.inner_text().split()[-6:] == [
        "100",
        "900",
        "0",
        "20",
        "0",
        "$0.2500",
    ]

    assert page.locator("tbody tr").nth(1).inner_text().split()[-1] == "unknown"

    assert page.title() == "Session s"
    assert page.locator("script, img, #injected, [onerror]").count() == 0
    shown = page.locator("#call-c1 pre").inner_text()
    assert (
        shown == "built " + HOSTILE.partition("\x1b")[0] + r"\x1b]0;title\x07\x1b[2J\x9b31m\rover\u202e\x00"
    )

    page.click(".bar[href='#call-c1']")
    assert page.locator(":target").get_attribute("id") == "call-c1"
    narrow = page.locator(".chart").bounding_box()["width"]
    page.check("#zoom-4")
    assert page.locator(".chart").bounding_box()["width"] == pytest.approx(4 * narrow)
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.check("#zoom-1")
    message, crash, compaction = (
        page.locator(f".mark.{kind}").first.bounding_box() for kind in ("user", "crash", "compaction")
    )
    assert message["y"] + message["height"] <= crash["y"] and compaction["x"] - crash["x"] > 150


def test_a_week_of_rest_does_not_flatten_the_work_and_images_are_inside(visit):
    PIL.Image.new("RGB", (30, 20), "red").save(data := io.BytesIO(), "PNG")
    image, week = harness.image(data.getvalue()), 7 * 86400
    save(
        "s",
        (0, *opening(Text("Look."), image), log.Turn(1)),
        (5, *reply(1, "Red."), log.Closed("done")),
        (week, Input("m2", Message((Text("Again."),))), log.Turn(2)),
        (week + 5, *reply(2, "Still red."), log.Closed("done")),
    )
    trio.run(harness.FileStore().put_blob, "s", image.data)
    page = visit("s")
    assert span(page, ".bar[href='#turn-1']") == pytest.approx((0, 0.4), abs=0.005)
    assert span(page, ".bar[href='#turn-2']") == pytest.approx((0.6, 1), abs=0.005)
    assert page.locator("img").evaluate("image => image.naturalWidth") == 30


def test_a_session_without_a_turn_and_with_a_lost_image_has_a_page():
    save("s", (0, *opening(harness.protocols.Image("0" * 64, "image/png", 3, 2))))
    code, out, _ = command("show", "s", "--html")
    assert code == 0 and "[image, 3 x 2]" in out
