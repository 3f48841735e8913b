"""Checks of an encoded image. OpenCV allocates any size, and pads a corrupt JPEG with grey."""

import contextlib
import io
import re
import struct
import warnings
from collections.abc import Iterator

from PIL import Image

from rrpn_jax.errors import InputError
from rrpn_jax.limits import MAX_PIXELS

_PNG_END = b"IEND\xaeB`\x82"
_JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xd9-\xfe])")
_JPEG_FRAME_HEADERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def iter_frame_sizes(content: bytes) -> Iterator[tuple[int, ...]]:
    """Each (height, width) in a PNG or JPEG. Truncation raises EOFError or struct.error."""
    if content.startswith(b"\x89PNG"):
        yield struct.unpack_from(">II", content, 16)[::-1]
    elif content.startswith(b"\xff\xd8"):
        # Skip each segment by its length: an EXIF thumbnail has an end marker of its own.
        offset = 2
        while marker := _JPEG_MARKER.search(content, offset):
            if marker[1] == b"\xd9":
                return
            if ord(marker[1]) in _JPEG_FRAME_HEADERS:
                yield struct.unpack_from(">HH", content, marker.end() + 3)
            offset = marker.end() + struct.unpack_from(">H", content, marker.end())[0]
        raise EOFError


def check_image(content: bytes, name: str, max_pixels: int = MAX_PIXELS) -> tuple[int, int]:
    """Returns (height, width). Checks `max_pixels` against the header, before decoding."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            image = Image.open(io.BytesIO(content))
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: images must have at most {max_pixels:,} pixels") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{name}: cannot be read as an image") from error
    width, height = image.size
    if width * height > max_pixels:
        raise InputError(
            f"{name}: images must have at most {max_pixels:,} pixels, not {width}x{height}"
        )
    try:
        _verify_pixel_data(image, content)
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise InputError(f"{name}: the {image.format} file is truncated or corrupt") from error
    return height, width


def _verify_pixel_data(image: Image.Image, content: bytes) -> None:
    if image.format == "PNG":
        content.rindex(_PNG_END)
        image.verify()
    elif image.format in ("JPEG", "MPO"):
        import av  # Deferred: importing this module must not load FFmpeg.

        list(iter_frame_sizes(content))
        # libjpeg only warns of a corrupt scan. FFmpeg fails, but lacks some rare JPEG variants.
        decoder = av.CodecContext.create("mjpeg", "r")
        decoder.options = {"err_detect": "explode"}
        with contextlib.suppress(av.PatchWelcomeError):
            decoder.decode(av.Packet(content))
    else:
        image.load()
