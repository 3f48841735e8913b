"""Pixel format properties, format conversion, and frames as arrays of planes."""

import re
from typing import NamedTuple

import numpy as np
from av import VideoFormat, VideoFrame
from av.video.reformatter import ColorRange, Colorspace
from jaxtyping import UInt

Planes = list[UInt[np.ndarray, "h w"]]

_PLANAR_FORMATS = r"yuv[aj]?4\d\dp(\d+le)?|gbra?p(\d+le)?|gray(\d+le)?"
_PACKED_FORMATS = r"rgb24|rgba|bgr0|bgra|rgb48[bl]e|rgba64[bl]e|gray16be"
# Bicubic, with exact rounding and chroma at full resolution.
_SCALE_FLAGS = 0x4 | 0x40000 | 0x2000


class FormatInfo(NamedTuple):
    """`family` is "yuv", "rgb" or "grey". `chroma` is the (x, y) subsampling factor."""

    family: str
    bits: int
    alpha: bool
    chroma: tuple[int, int]


def get_format_info(name: str) -> FormatInfo:
    format = VideoFormat(name)
    alpha = format.has_palette or any(component.is_alpha for component in format.components)
    family = "grey" if len(format.components) < 3 else "yuv"
    family = "rgb" if format.is_rgb or format.has_palette else family
    bits = min(max(8, *(component.bits for component in format.components)), 16)
    chroma = 4 // format.chroma_width(4), 4 // format.chroma_height(4)
    return FormatInfo(family, bits, alpha, chroma)


def measure_losses(source: FormatInfo, target: FormatInfo) -> dict[str, int]:
    """The loss of each property in a conversion, most severe first."""
    subsampled_axis_count = sum(t > s for s, t in zip(source.chroma, target.chroma, strict=True))
    return {
        "colour": target.family == "grey" and source.family != "grey",
        "alpha": source.alpha > target.alpha,
        "bit depth": max(source.bits - target.bits, 0),
        "chroma resolution": subsampled_axis_count * (source.family != "grey"),
    }


def get_planar_format(name: str) -> str | None:
    """The equivalent planar format, or None if there is no supported one."""
    if re.fullmatch(_PLANAR_FORMATS, name):
        return name
    if not re.fullmatch(_PACKED_FORMATS, name):
        return None
    format_info = get_format_info(name)
    prefix = "gray" if format_info.family == "grey" else "gbrap" if format_info.alpha else "gbrp"
    return prefix + "16le" * (format_info.bits > 8)


def reformat_frame(frame: VideoFrame, width: int, height: int, format: str) -> VideoFrame:
    """Converts `frame`. Returns the same object if its size and format already match."""
    if (frame.width, frame.height, frame.format.name) == (width, height, format):
        return frame
    source, target = get_format_info(frame.format.name), get_format_info(format)
    if target.family == "rgb":
        result = frame.reformat(
            width, height, format, interpolation=_SCALE_FLAGS, dst_color_range=ColorRange.JPEG
        )
        result.colorspace = 0
        return result
    matrix = Colorspace.ITU709 if source.family == "rgb" else None
    color_range = (
        ColorRange.MPEG if source.family == "rgb" or source.family != target.family else None
    )
    color_range = ColorRange.JPEG if format.startswith("yuvj") else color_range
    return frame.reformat(
        width,
        height,
        format,
        dst_colorspace=matrix,
        interpolation=_SCALE_FLAGS,
        dst_color_range=color_range,
    )


def get_planes(frame: VideoFrame) -> Planes:
    """Views of a frame in a planar format."""
    dtype = np.uint8 if frame.format.components[0].bits == 8 else np.uint16
    rows = (
        np.frombuffer(memoryview(plane), dtype).reshape(plane.height, -1) for plane in frame.planes
    )
    # A negative `line_size` means bottom-up row order.
    return [
        array[:: 1 if plane.line_size > 0 else -1, : plane.width]
        for array, plane in zip(rows, frame.planes, strict=True)
    ]


def create_frame(planes: Planes, template: VideoFrame) -> VideoFrame:
    frame = VideoFrame(template.width, template.height, template.format.name)
    for view, plane in zip(get_planes(frame), planes, strict=True):
        view[:] = plane
    frame.colorspace, frame.color_range = template.colorspace, template.color_range
    frame.color_primaries, frame.color_trc = template.color_primaries, template.color_trc
    frame.chroma_location = template.chroma_location
    return frame
