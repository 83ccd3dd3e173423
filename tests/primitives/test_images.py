import hashlib
import io
import random
import struct
import zlib

import PIL.Image
import PIL.PngImagePlugin
import pytest

from harness.errors import InputError
from harness.primitives.images import FORMATS, MAX_BYTES, image

RED = (200, 30, 30)


def encoded(picture, kind, **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def red(kind, size=(40, 30), **options):
    return encoded(PIL.Image.new("RGB", size, RED), kind, **options)


def decoded(fitted):
    """Also checks that what the record says is true of the bytes."""
    picture = PIL.Image.open(io.BytesIO(fitted.data))
    assert (picture.get_format_mimetype(), picture.size) == (fitted.media_type, (fitted.width, fitted.height))
    assert (hashlib.sha256(fitted.data).hexdigest(), len(fitted.data)) == (fitted.sha256, fitted.size)
    assert picture.format in ("PNG", "JPEG") and max(picture.size) <= 2000 and fitted.size <= MAX_BYTES
    return picture


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF"])
def test_each_format_is_known_by_its_content_not_its_name(tmp_path, kind):
    (tmp_path / "a.jpg").write_bytes(red(kind))
    picture = decoded(image(tmp_path / "a.jpg"))
    assert picture.size == (40, 30)
    assert picture.getpixel((5, 5)) == pytest.approx(RED, abs=6)


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize(
    ("size", "fitted"), [((9000, 1), (2000, 1)), ((1, 9000), (1, 2000)), ((4000, 100), (2000, 50))]
)
def test_a_large_image_is_scaled_down(kind, size, fitted):
    assert decoded(image(red(kind, size))).size == fitted


@pytest.mark.parametrize(("mode", "side"), [("RGB", 1200), ("RGBA", 1000)])
def test_4_mb_of_noise_fits(mode, side):
    noise = PIL.Image.frombytes(mode, (side, side), random.Random(1).randbytes(side * side * len(mode)))
    data = encoded(noise, "PNG", compress_level=0)
    assert len(data) > 4_000_000
    assert decoded(image(data)).size == (side, side)


def test_what_is_too_large_even_as_jpeg_shrinks():
    noise = PIL.Image.frombytes("RGB", (2000, 2000), random.Random(1).randbytes(12_000_000))
    assert decoded(image(encoded(noise, "JPEG", quality=95))).size == (1500, 1500)


@pytest.mark.parametrize(
    ("mode", "kind"),
    [
        *((mode, "PNG") for mode in ("1", "L", "LA", "P", "RGBA")),
        *((mode, "TIFF") for mode in ("CMYK", "YCbCr", "LAB", "PA")),
        ("CMYK", "JPEG"),
    ],
)
def test_every_colour_mode_keeps_black_and_white(mode, kind):
    halves = PIL.Image.new("RGB", (32, 16), "white")
    halves.paste("black", (0, 0, 16, 16))
    picture = decoded(image(encoded(halves.convert(mode), kind))).convert("L")
    assert [picture.getpixel((x, 8)) for x in (4, 28)] == pytest.approx([0, 255], abs=6)


@pytest.mark.parametrize(
    ("mode", "kind", "values"),
    [
        ("I;16", "PNG", [0, 30000, 60000]),
        ("I;16B", "TIFF", [0, 2000, 4000]),
        ("I", "TIFF", [-1000, 0, 1000]),
        ("F", "TIFF", [0, 0.5, 1]),
    ],
)
def test_deep_grey_keeps_its_contrast(mode, kind, values):
    ramp = PIL.Image.new(mode, (3, 1))
    for x, value in enumerate(values):
        ramp.putpixel((x, 0), value)
    assert list(decoded(image(encoded(ramp, kind))).tobytes()) == pytest.approx([0, 127, 255], abs=1)


def test_a_photo_is_turned_upright_and_loses_its_metadata():
    exif = PIL.Image.Exif()
    exif[0x0112], exif[0x010E] = 6, "my home address"
    fitted = image(red("JPEG", exif=exif, comment="my home address"))
    assert decoded(fitted).size == (30, 40)
    assert b"address" not in fitted.data


def test_a_png_is_not_refused_for_its_metadata():
    notes = PIL.PngImagePlugin.PngInfo()
    notes.add_text("history", "x" * 2**21, zip=True)
    wrong_checksum = red("PNG", icc_profile=b"profile").replace(b"ICC Profile", b"ICC profile")
    assert image(red("PNG", pnginfo=notes)) == image(wrong_checksum) == image(red("PNG"))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_data_is_passed_over(kind):
    assert image(red(kind, exif=b"Exif\0\0not what it should be")) == image(red(kind))


@pytest.mark.filterwarnings("error")
def test_a_jpeg_has_a_limit_of_its_own_and_not_pillows(monkeypatch):
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 100)
    monkeypatch.setattr("harness.primitives.images.MAX_PIXELS", 100)
    monkeypatch.setattr("harness.primitives.images.MAX_JPEG_PIXELS", 1200)
    assert image(red("JPEG")).width == 40
    with pytest.raises(InputError, match="more than 1,200 pixels"):
        image(red("JPEG", (40, 31)))


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.png").write_bytes(red("PNG"))
    assert image("~/a.png") == image(red("PNG"))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_becomes_its_first_frame(kind):
    picture = decoded(image(red(kind, save_all=True, append_images=[PIL.Image.new("RGB", (40, 30), "blue")])))
    assert getattr(picture, "n_frames", 1) == 1
    assert picture.getpixel((5, 5))[:3] == pytest.approx(RED, abs=6)


@pytest.mark.parametrize("data", [b"", b"<svg/>", b"%PDF-1.7", red("EPS"), red("PPM")], ids=len)
def test_other_formats_are_refused(data):
    with pytest.raises(InputError, match="it is not a PNG, JPEG, WebP, GIF, BMP or TIFF image"):
        image(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_a_header_that_promises_too_many_pixels_is_refused_unread(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    data = red("PNG")
    with pytest.raises(InputError, match="more than 80,000,000 pixels"):
        image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_is_refused_or_comes_out_sound(kind):
    rng, whole, refused = random.Random(kind), red(kind, (8, 8)), 0
    for _ in range(40):
        data = bytearray(whole[: rng.choice([len(whole), rng.randrange(1, len(whole))])])
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        try:
            decoded(image(bytes(data))).load()
        except InputError:
            refused += 1
    assert refused


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot use .*gone\.png: No such file"):
        image(tmp_path / "gone.png")


def test_a_tiff_with_several_pages_is_refused_instead_of_losing_all_but_the_first():
    pages = [PIL.Image.new("RGB", (40, 30), "blue")] * 2
    with pytest.raises(InputError, match="3 pages"):
        image(red("TIFF", save_all=True, append_images=pages))
