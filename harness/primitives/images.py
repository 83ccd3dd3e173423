"""Fits an image to every provider's limits before it is logged, since history cannot be edited later.

Every image is fully decoded and re-encoded as a still PNG or JPEG without metadata. This keeps damaged and
mislabelled files out of the log, where a provider would reject them on every turn.
"""

import hashlib
import io
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, cast

from harness.errors import InputError
from harness.primitives.files import read_file_sync
from harness.protocols import Image

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
"""The only formats that Pillow may open. For some others, such as EPS, it would start a program."""
MAX_SIDE = 2000
"""Anthropic's limit once a request holds more than 20 images."""
MAX_BYTES = 2 * 2**20
"""Well under the strictest provider's limit of 5 MB of base64, so several fit in one request."""
MAX_PIXELS = 80_000_000
MAX_JPEG_PIXELS = 250_000_000
"""Higher, as a JPEG is decoded at a fraction of its size and phones take 200-megapixel photos."""
MAX_PAGES = 1001
"""Counting the pages of a TIFF stops here."""
_SUBFILE_TYPE = 254
_THUMBNAIL_OR_MASK = 0b101
_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PNG\r\n\x1a\n"


def image(source: str | os.PathLike[str] | bytes, /) -> Image:
    """Load an image to send in a message, scaled down until every provider accepts it.

    Args:
        source: The path or the bytes of a PNG, JPEG, WebP, GIF, BMP or TIFF file.

    Returns:
        A still PNG or JPEG image without metadata.

    Raises:
        InputError: If the file is unreadable, damaged, too large, of several pages or of another format.
    """
    name = "the image" if isinstance(source, bytes) else f"{source!s:.300}"
    try:
        return fit_image(
            source if isinstance(source, bytes) else read_file_sync(Path(os.path.expanduser(source)))
        )
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use {name}: {getattr(error, 'strerror', error)}") from error


def fit_image(data: bytes) -> Image:
    """Re-encode an image so that every provider accepts it. This blocks, so call it through `compute`.

    Args:
        data: The bytes of a PNG, JPEG, WebP, GIF, BMP or TIFF file.

    Returns:
        A still PNG or JPEG image without metadata.

    Raises:
        ValueError: If the image is damaged, is too large, has several pages or has another format. The
            message is suitable for the model.
    """
    import PIL.Image

    is_photo = data.startswith(_JPEG)
    try:
        pages = _count_pages(data)
        picture = _decode(data)
    except PIL.UnidentifiedImageError:
        raise ValueError("it is not a PNG, JPEG, WebP, GIF, BMP or TIFF image, or is damaged") from None
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning):
        raise ValueError(f"it has more than {MAX_JPEG_PIXELS if is_photo else MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many exception types.
        raise ValueError(f"it is damaged ({error})") from error
    if pages > 1:
        count = f"over {MAX_PAGES - 1}" if pages == MAX_PAGES else pages
        raise ValueError(f"it is a TIFF with {count} pages: save each page as an image of its own")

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
    if data.startswith(_JPEG):  # `PIL.Image.open` would warn about a large photo, or reject it.
        picture, limit = JpegImageFile(io.BytesIO(data)), MAX_JPEG_PIXELS
    else:
        picture, limit = PIL.Image.open(io.BytesIO(_strip_png_metadata(data)), formats=FORMATS), MAX_PIXELS
    if picture.width * picture.height > limit:
        raise PIL.Image.DecompressionBombError
    return picture


def _count_pages(data: bytes) -> int:
    """The frames of an animation are not pages, and nor are a TIFF's thumbnails."""
    from PIL import ImageSequence
    from PIL.TiffImagePlugin import TiffImageFile

    if not isinstance(picture := _open(data), TiffImageFile):
        return 1
    frames = islice(ImageSequence.Iterator(picture), MAX_PAGES)
    return sum(not picture.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL_OR_MASK for _ in frames)


def _decode(data: bytes) -> "Picture":
    import PIL.Image
    from PIL import ImageOps

    picture = _open(data)
    picture.draft(None, (MAX_SIDE, MAX_SIDE))
    picture.load()
    with suppress(Exception):  # Bad EXIF data does not make the pixels unusable.
        ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode.startswith(("I", "F")):
        picture = _to_eight_bits(picture)
    mode = "RGBA" if picture.has_transparency_data else "L" if picture.mode in ("1", "L") else "RGB"
    if picture.mode != mode:
        picture = picture.convert(mode)
    picture.thumbnail((MAX_SIDE, MAX_SIDE), PIL.Image.Resampling.LANCZOS)
    picture.info.clear()
    return picture


def _strip_png_metadata(data: bytes) -> bytes:
    """Pillow rejects a PNG with a large or damaged text chunk or colour profile. Neither is needed."""
    if not data.startswith(_PNG):
        return data
    kept, start = bytearray(_PNG), len(_PNG)
    while start < len(data):
        end = start + 12 + int.from_bytes(data[start : start + 4])
        if data[start + 4 : start + 8] not in (b"iCCP", b"iTXt", b"tEXt", b"zTXt"):
            kept += data[start:end]
        start = end
    return bytes(kept)


def _to_eight_bits(picture: "Picture") -> "Picture":
    """Rescale the values, since a plain conversion would clip everything above 255 to white."""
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
