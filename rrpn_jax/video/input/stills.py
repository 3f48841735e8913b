"""Strict decoding of image files and TIFF pages. FFmpeg by default conceals truncation."""

import functools
import struct
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.packet import Packet
from av.video import VideoFrame

from rrpn_jax.errors import InputError
from rrpn_jax.image.checks import iter_frame_sizes
from rrpn_jax.limits import check_frame_size
from rrpn_jax.video.input.reader import open_video

_STRICT_DECODING = {"err_detect": "crccheck+explode"}
_TIFF_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
_TIFF_SUBFILE_TYPE, _TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_SHORT = 254, 256, 257, 3
_TIFF_COMPRESSION, _TIFF_JPEG_COMPRESSIONS = 259, (6, 7)


class Page(NamedTuple):
    """One image in a file. `tiff_offset` is that of its TIFF directory, or 0 in other formats."""

    path: Path
    tiff_offset: int = 0
    tiff_compression: int = 0


def list_pages(path: Path) -> list[Page]:
    """The images in a file, after checking its structure and frame size without decoding."""
    if not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    content = path.read_bytes()
    try:
        if content[:4] in _TIFF_BYTE_ORDERS:
            return _find_tiff_pages(path, content)
        if content[:4] in (b"II+\0", b"MM\0+"):
            raise InputError("BigTIFF is not supported; save it as TIFF or PNG")
        for height, width in iter_frame_sizes(content):
            check_frame_size(height, width)
    except (struct.error, EOFError) as error:
        raise InputError(f"{path}: the image is truncated") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return [Page(path)]


def create_page_decoder() -> Callable[[Page], VideoFrame]:
    """The decoder caches the last TIFF file, so that its pages need one read."""

    @functools.lru_cache(maxsize=1)
    def read_packet(path: Path) -> Packet:
        packet = Packet(path.stat().st_size)
        packet.update(path.read_bytes())
        return packet

    def decode_page(page: Page) -> VideoFrame:
        try:
            if page.tiff_offset:
                frames = _decode_tiff_page(read_packet(page.path), page)
            else:
                with open_video(page.path) as image:
                    image.stream.codec_context.options = dict(_STRICT_DECODING)
                    image.stream.codec_context.thread_count = 1
                    frames = [next(image.container.decode(image.stream))]
            return frames[0]
        except (av.FFmpegError, StopIteration, IndexError) as error:
            message = (
                "cannot be read as an image; it is truncated, corrupt or of an unsupported kind"
            )
            raise InputError(f"{page.path}: {message}") from error

    return decode_page


def _decode_tiff_page(packet: Packet, page: Page) -> list[VideoFrame]:
    # FFmpeg's `page` option needs PageNumber tags, which most writers omit. The decoder reads
    # the directory that the header points to.
    header = memoryview(packet)
    struct.pack_into(f"{_TIFF_BYTE_ORDERS[bytes(header[:4])]}I", header, 4, page.tiff_offset)
    if page.tiff_compression in _TIFF_JPEG_COMPRESSIONS:
        # FFmpeg decodes these to black frames, without an error.
        image = cv2.imdecode(np.frombuffer(header, np.uint8), cv2.IMREAD_COLOR_RGB)
        return [] if image is None else [VideoFrame.from_ndarray(image.astype(np.uint8))]
    decoder = av.CodecContext.create("tiff", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    # Strict decoding would reject unknown tags. A truncated strip is an error without it.
    decoder.thread_count = 1
    return decoder.decode(packet)


def _find_tiff_pages(path: Path, content: bytes) -> list[Page]:
    """All pages except thumbnails and masks."""
    byte_order, pages, auxiliary = _TIFF_BYTE_ORDERS[content[:4]], dict[int, Page](), set[int]()
    (offset,) = struct.unpack_from(f"{byte_order}I", content, 4)
    while offset and offset not in pages:
        (entry_count,) = struct.unpack_from(f"{byte_order}H", content, offset)
        end, tags = offset + 2 + 12 * entry_count, {}
        for start in range(offset + 2, end, 12):
            tag, field_type = struct.unpack_from(f"{byte_order}HH", content, start)
            value_format = "H" if field_type == _TIFF_SHORT else "I"
            (tags[tag],) = struct.unpack_from(byte_order + value_format, content, start + 8)
        check_frame_size(tags.get(_TIFF_HEIGHT, 0), tags.get(_TIFF_WIDTH, 0))
        pages[offset] = Page(path, offset, tags.get(_TIFF_COMPRESSION, 0))
        if tags.get(_TIFF_SUBFILE_TYPE, 0) & 0b101:
            auxiliary.add(offset)
        (offset,) = struct.unpack_from(f"{byte_order}I", content, end)
    if not pages:
        raise EOFError
    return [pages[offset] for offset in pages if offset not in auxiliary] or [*pages.values()][:1]
