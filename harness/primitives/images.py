"""Fits an image to every provider's limits as it enters, since history cannot be edited later.

Every image is decoded whole and encoded anew, as a still PNG or JPEG without metadata. So no damaged or
mislabelled file reaches the log, where a provider would refuse it on every turn.
"""

import hashlib
import io
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, cast

from harness.errors import InputError
from harness.primitives.files import read_bytes
from harness.protocols import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
"""Pillow is held to these: for some others, such as EPS, it would start a program."""
MAX_SIDE = 2000
"""Anthropic's limit once a request holds more than 20 images."""
MAX_BYTES = 2 * 2**20
"""Well within the strictest host's 5 MB of base64, and several fit in one request."""
MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000
"""A JPEG is decoded at a fraction of its size, and phones take 200 million."""
_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"


def image(source: str | os.PathLike[str] | bytes, /) -> Image:
    """An image for a message, from a file or its bytes: PNG, JPEG, WebP, GIF, BMP or TIFF.

    It is scaled down until every provider takes it. Raises `InputError`.
    """
    name = "the image" if isinstance(source, bytes) else f"{source!s:.300}"
    try:
        return fit(source if isinstance(source, bytes) else read_bytes(Path(os.path.expanduser(source))))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use {name}: {getattr(error, 'strerror', error)}") from error


def fit(data: bytes) -> Image:
    """Raises `ValueError`, which says why."""
    import PIL.Image

    is_photo = data.startswith(_JPEG)
    try:
        picture = _decode(data)
    except PIL.UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, WebP, GIF, BMP or TIFF image, or is damaged") from None
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise ValueError(f"it has more than {MAX_JPEG_PIXELS if is_photo else MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise ValueError(f"it is damaged ({error})") from error

    kind = "jpeg" if is_photo else "png"
    while len(data := _encode(picture, kind)) > MAX_BYTES:
        if kind == "jpeg":
            picture.thumbnail((max(picture.size) * 3 // 4,) * 2)
        kind = "jpeg"
    return Image(hashlib.sha256(data).hexdigest(), f"image/{kind}", *picture.size, data, len(data))


def _open(data: bytes) -> "Picture":
    import PIL.Image
    from PIL.JpegImagePlugin import JpegImageFile

    picture: Picture
    if data.startswith(_JPEG):  # `open` would warn of a large photo, or refuse it.
        picture, limit = JpegImageFile(io.BytesIO(data)), MAX_JPEG_PIXELS
    else:
        picture, limit = PIL.Image.open(io.BytesIO(_without_png_notes(data)), formats=FORMATS), MAX_PIXELS
    if picture.width * picture.height > limit:
        raise PIL.Image.DecompressionBombError
    return picture


def _decode(data: bytes) -> "Picture":
    import PIL.Image
    from PIL import ImageOps

    picture = _open(data)
    picture.draft(None, (MAX_SIDE, MAX_SIDE))
    picture.load()
    with suppress(Exception):  # The pixels are sound, whatever their EXIF data is.
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        picture = _eight_bits(picture)
    mode = "RGBA" if picture.has_transparency_data else "L" if picture.mode in ("1", "L") else "RGB"
    if picture.mode != mode:
        picture = picture.convert(mode)
    picture.thumbnail((MAX_SIDE, MAX_SIDE), PIL.Image.Resampling.LANCZOS)
    picture.info.clear()
    return picture


def _without_png_notes(data: bytes) -> bytes:
    """Pillow refuses a picture for a large or damaged note or colour profile, which we would drop anyway."""
    if not data.startswith(_PNG):
        return data
    kept, start = bytearray(_PNG), len(_PNG)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if data[start + 4 : start + 8] not in (b"iCCP", b"iTXt", b"tEXt", b"zTXt"):
            kept += data[start:end]
        start = end
    return bytes(kept)


def _eight_bits(picture: "Picture") -> "Picture":
    """Converting alone would clip every value above 255 to white."""
    picture = picture.convert("F")
    darkest, brightest = cast(tuple[float, float], picture.getextrema())
    black = min(darkest, 0)
    return picture.point(lambda value: (value - black) * (255 / (brightest - black or 1))).convert("L")


def _encode(picture: "Picture", kind: str) -> bytes:
    import PIL.Image

    if kind == "jpeg" and picture.mode == "RGBA":
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture).convert(
            "RGB"
        )
    encoded = io.BytesIO()
    picture.save(encoded, kind, quality=85)
    return encoded.getvalue()
