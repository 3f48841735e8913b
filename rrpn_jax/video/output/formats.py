"""Containers and encoders, and the selection of the encoding with the least loss."""

import io
import itertools
import os
import struct
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import OutputContainer
from av.sidedata.sidedata import Type as SideDataType
from av.video import VideoFrame, VideoStream

from rrpn_jax.errors import InputError
from rrpn_jax.limits import CODECS, DEFAULT_CRF, check_crf
from rrpn_jax.video.filters import get_side_data
from rrpn_jax.video.input.reader import STANDARD_STREAM
from rrpn_jax.video.pixels import FormatInfo, get_format_info, get_planar_format, measure_losses

# SVT-AV1 otherwise prints its settings, and has no option to disable that.
os.environ.setdefault("SVT_LOG", "0")


class Container(NamedTuple):
    """FFmpeg's names for a muxer and its encoders, the preferred first.

    Attributes:
        audio, subtitles: Encoders for streams that cannot be copied. None if it is video-only.
        is_constant_rate: It stores one frame rate, not a timestamp for each frame.
        plays_rgb: Its players decode any pixel format, so lossy output need not be YUV 4:2:0.
    """

    muxer: str
    video: tuple[str, ...]
    audio: str | None = None
    subtitles: str | None = None
    is_constant_rate: bool = False
    plays_rgb: bool = True

    @property
    def is_images(self) -> bool:
        return self.muxer == "image2"


H26X = ("libx264", "libx264rgb", "libx265")
CONTAINERS = {
    ".mkv": Container("matroska", (*H26X, "libvpx-vp9", "ffv1"), "aac", "subrip"),
    ".mov": Container("mov", (*H26X, "prores_ks", "png"), "aac", "mov_text", plays_rgb=False),
    ".mp4": Container("mp4", (*H26X, "libvpx-vp9"), "aac", "mov_text", plays_rgb=False),
    ".webm": Container("webm", ("libvpx-vp9", "libsvtav1"), "libopus", "webvtt", plays_rgb=False),
    ".gif": Container("gif", ("gif",)),
    ".y4m": Container("yuv4mpegpipe", ("rawvideo",), is_constant_rate=True),
    ".png": Container("image2", ("png",), is_constant_rate=True),
    **dict.fromkeys((".jpg", ".jpeg"), Container("image2", ("mjpeg",), is_constant_rate=True)),
    **dict.fromkeys((".tif", ".tiff"), Container("image2", ("tiff",), is_constant_rate=True)),
}
_ALWAYS_LOSSY = ("gif", "libsvtav1", "mjpeg", "prores_ks")


def get_container(path: Path) -> Container:
    suffix = ".y4m" if path == STANDARD_STREAM else path.suffix.lower()
    if suffix not in CONTAINERS:
        raise InputError(f"{path}: unknown extension; use {', '.join(CONTAINERS)}")
    return CONTAINERS[suffix]


class Quality(NamedTuple):
    """The requested encoding options. `lossless` raises where CRF 0 would convert the format."""

    codec: str | None = None
    crf: int = DEFAULT_CRF
    lossless: bool = False
    pixel_format: str | None = None


class Encoding(NamedTuple):
    """`pixel_format` is the encoder's input format; for GIF, that before palette quantization."""

    encoder: str
    pixel_format: str
    options: dict[str, str]

    def add_stream(
        self, output: OutputContainer, template: VideoFrame, rate: Fraction
    ) -> VideoStream:
        stream = output.add_stream(self.encoder, rate, self.options)
        assert isinstance(stream, VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = template.width, template.height
        codec.pix_fmt = "pal8" if self.encoder == "gif" else self.pixel_format
        codec.thread_type = "AUTO"
        if self.encoder == "libx265" and output.format.name in ("mov", "mp4"):
            codec.codec_tag = "hvc1"  # Apple's players require this tag.
        return stream


def choose_encoding(template: VideoFrame, container: Container, quality: Quality) -> Encoding:
    """Among encodings that support the frame size, the most compatible, then the least lossy."""
    check_crf(quality.crf)
    crf, source = 0 if quality.lossless else quality.crf, get_format_info(template.format.name)

    def get_sort_key(encoding: Encoding) -> tuple[Any, ...]:
        target = get_format_info(encoding.pixel_format)
        losses = measure_losses(source, target)
        # Few players support lossy RGB, but QuickTime supports PNG with alpha.
        may_be_rgb = source.family == "rgb" and (container.plays_rgb or not crf or target.alpha)
        return (
            losses["colour"],
            target.family == "rgb" and not may_be_rgb and bool(container.audio),
            not crf and encoding.encoder in _ALWAYS_LOSSY,
            losses["alpha"],
            _rank_playback(encoding, source, container) if crf and not container.plays_rgb else 0,
            *losses.values(),
            target != source,
            encoders.index(encoding.encoder),
            (target.alpha, target.family != source.family, target.bits, -sum(target.chroma)),
            encoding.pixel_format != template.format.name,
        )

    encoders = _list_encoders(container, quality.codec)
    candidates = [
        Encoding(encoder, pixel_format, _get_encoder_options(encoder, crf, template))
        for encoder in encoders
        for pixel_format in _list_pixel_formats(encoder, container, template.format.name)
        if quality.pixel_format in (None, pixel_format)
    ]
    candidates.sort(key=get_sort_key)
    selected = next((c for c in candidates if _can_open_encoder(c, container, template)), None)
    if selected is None:
        raise InputError(
            f"{container.muxer} cannot hold {quality.codec or 'video'} as "
            f"{quality.pixel_format or template.format.name} at {template.width}x{template.height}"
        )
    target = get_format_info(selected.pixel_format)
    is_exact = not any(measure_losses(source, target).values()) and target.family == source.family
    if quality.lossless and (selected.encoder in _ALWAYS_LOSSY or not is_exact):
        raise InputError(
            f"{selected.encoder} cannot hold {template.format.name} losslessly; write .mkv"
        )
    return selected


def _rank_playback(encoding: Encoding, source: FormatInfo, container: Container) -> int:
    """0 if phones and browsers decode it, 1 if only the container's usual players do, else 2."""
    target = get_format_info(encoding.pixel_format)
    if encoding.encoder in ("prores_ks", "png"):
        # QuickTime is an editing format, so YUV 4:2:2 or 4:4:4 masters keep their chroma.
        is_master = source.family == "yuv" and source.bits > 8 and source.chroma != (2, 2)
        return int(not (is_master and encoding.encoder == "prores_ks"))
    max_bits = 8 if encoding.encoder == "libx264" else 10
    if target.chroma != (2, 2) or target.bits > max_bits:
        return 2
    return int(encoding.encoder == "libvpx-vp9" and container.muxer == "mp4")


def _list_encoders(container: Container, codec: str | None) -> tuple[str, ...]:
    if codec is None:
        return container.video
    if not container.audio:
        raise InputError(f"{container.muxer} has only one codec; omit --codec")
    names = CODECS.get(codec) or [name for name in sum(CODECS.values(), ()) if name == codec]
    if not names:
        raise InputError(f"codec must be one of {', '.join(CODECS)}, not {codec}")
    return tuple(names)


def _list_pixel_formats(encoder: str, container: Container, source_format: str) -> list[str]:
    if encoder == "gif":
        return ["bgra"]
    is_raw = encoder == "rawvideo"
    supported_formats = av.Codec("ffv1" if is_raw else encoder, "w").video_formats or ()
    names = [format.name for format in supported_formats] + [source_format] * is_raw

    def is_decodable(name: str) -> bool:
        """Whether common decoders return this format, and viewers display it correctly."""
        target = get_format_info(name)
        if name.startswith("yuvj") or encoder == "mjpeg":
            return name.startswith("yuvj") and (name == source_format or encoder == "mjpeg")
        if encoder == "libvpx-vp9" and target.alpha:
            return container.muxer != "mp4"
        is_unsupported = {
            "libx264": target.family == "grey",
            "libx265": target.alpha,
            "tiff": target.family == "yuv",
        }
        return not is_unsupported.get(encoder)

    return [name for name in names if get_planar_format(name) and is_decodable(name)]


def _get_encoder_options(encoder: str, crf: int, template: VideoFrame) -> dict[str, str]:
    extra_parameters = _get_hdr_parameters(encoder, template)
    # At 4K, each lookahead frame uses 60 MB.
    if encoder in H26X and template.width * template.height > 4_000_000:
        extra_parameters.append("rc-lookahead=8")
    if encoder.startswith("libx264"):
        # CRF 0 alone is not lossless above 8 bits.
        compression = {"crf": str(crf)} if crf else {"qp": "0"}
        return {"preset": "fast", "x264-params": ":".join(extra_parameters), **compression}
    if encoder == "libx265":
        parameters = ":".join(["log-level=none", f"lossless={int(not crf)}", *extra_parameters])
        return {"preset": "fast", "crf": str(crf), "x265-params": parameters}
    return {
        "libvpx-vp9": {
            "crf": str(crf),
            "b": "0",
            "cpu-used": "4",
            "row-mt": "1",
            "lossless": str(int(not crf)),
        },
        "libsvtav1": {"crf": str(max(crf, 1)), "svtav1-params": ":".join(extra_parameters)},
        "mjpeg": {"qmin": "1", "qmax": "2"},
        "tiff": {"compression_algo": "deflate"},
    }.get(encoder, {})


def _get_hdr_parameters(encoder: str, template: VideoFrame) -> list[str]:
    """The mastering display and content light levels, which encoders accept only as text."""
    side_data, parameters = get_side_data(template), []
    names = {
        "libx265": ("master-display", "max-cll"),
        "libsvtav1": ("mastering-display", "content-light"),
    }
    display_name, light_name = names.get(encoder, ("mastering-display", "cll"))
    if display := side_data.get(SideDataType.MASTERING_DISPLAY_METADATA):
        ratios = itertools.batched(struct.unpack_from("20i", display), 2, strict=True)
        values = [numerator / (denominator or 1) for numerator, denominator in ratios]
        if encoder != "libsvtav1":
            values = [round(v * (50_000 if i < 8 else 10_000)) for i, v in enumerate(values)]
        text = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
        parameters.append(f"{display_name}={text}")
    if light := side_data.get(SideDataType.CONTENT_LIGHT_LEVEL):
        parameters.append("{}={},{}".format(light_name, *struct.unpack_from("2I", light)))
    return parameters


def get_muxer_options(muxer: str) -> dict[str, str]:
    return {
        # YUV4MPEG counts more than 8 bits as an extension.
        "yuv4mpegpipe": {"strict": "-1"},
        "image2": {"start_number": "0"},
        # A track's start would otherwise be truncated to milliseconds.
        **{name: {"movie_timescale": "90000"} for name in ("mov", "mp4")},
    }.get(muxer, {})


def _can_open_encoder(encoding: Encoding, container: Container, template: VideoFrame) -> bool:
    """Writes a header to memory, since encoders do not list the sizes that they support."""
    muxer = "image2pipe" if container.is_images else container.muxer
    try:
        with av.open(io.BytesIO(), "w", muxer, container_options=get_muxer_options(muxer)) as probe:
            encoding.add_stream(probe, template, Fraction(25)).codec_context.open()
            if muxer != "gif":
                probe.start_encoding()
    except ValueError, av.FFmpegError:
        return False
    return True
