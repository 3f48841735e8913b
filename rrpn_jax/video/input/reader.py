"""Opening and decoding local video files, and YUV4MPEG from standard input."""

import collections
import contextlib
import dataclasses
import itertools
import math
import re
import sys
from collections.abc import Callable, Generator, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.packet import Packet
from av.stream import Disposition
from av.video import VideoFrame, VideoStream

from rrpn_jax.errors import InputError
from rrpn_jax.files import find_files
from rrpn_jax.image.frame import Frame
from rrpn_jax.limits import check_frame_size
from rrpn_jax.video.input.corruption import CorruptionDetector, is_truncated
from rrpn_jax.video.input.timeline import (
    INTERLEAVING_SECONDS,
    Timeline,
    get_time,
    order_audio_packets,
)

STANDARD_STREAM = Path("-")
_EXTENSIONS = """
    3g2 3gp asf avi divx dv f4v flv gif h264 h265 hevc ivf m1v m2t m2ts m2v m4v mjpeg mjpg
    mkv mov mp4 mpeg mpg mts mxf nut ogv qt rm rmvb ts vob webm wmv wtv y4m
"""
VIDEO_SUFFIXES = frozenset(f".{extension}" for extension in _EXTENSIONS.split())
STILL_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_MAX_CONSECUTIVE_READ_ERRORS = 100
# In packets, including frame threading and reordering.
_MAX_DECODER_DELAY = 32
_MAX_RECENT_BYTES = 128 << 20
# A video stream that has only one packet among this many is cover art.
_PROBED_PACKETS = 200
# Bounds the negative start time that an audio encoder's delay causes.
_MAX_PRIMING_SECONDS = 0.2


def find_videos(directory: Path) -> list[Path]:
    """The videos at any depth under `directory`, in name order. Hidden files are skipped."""
    return find_files(directory, VIDEO_SUFFIXES)


class _CountingStdinReader:
    size = 0

    def read(self, count: int) -> bytes:
        content = sys.stdin.buffer.read(count)
        self.size += len(content)
        return content


class _RecentPackets:
    """Packets since a keyframe that precedes every frame still buffered in the decoder."""

    def __init__(self) -> None:
        self.packets: list[Packet] = []
        self.max_frame_pts, self._byte_count = -math.inf, 0

    def is_new(self, item: Packet | VideoFrame) -> bool:
        return item.pts is not None and item.pts > self.max_frame_pts

    def has_undecoded_tail(self) -> bool:
        return any(self.is_new(packet) and not packet.is_discard for packet in self.packets)

    def append(self, packet: Packet, frames: list[VideoFrame]) -> None:
        """`frames` are those that the decoder returned for `packet`."""
        timestamps = [frame.pts for frame in frames if frame.pts is not None]
        self.max_frame_pts = max([self.max_frame_pts, *timestamps])
        self.packets.append(packet)
        self._byte_count += packet.size
        index = len(self.packets) - _MAX_DECODER_DELAY
        if index > 0 and self.packets[index].is_keyframe:
            self._byte_count -= sum(old.size for old in self.packets[:index])
            del self.packets[:index]
        elif self._byte_count > _MAX_RECENT_BYTES:
            self.packets, self._byte_count = [], 0


@dataclasses.dataclass
class Video:
    """An open file and its video stream. Timestamps are shifted to start at zero."""

    path: Path
    container: InputContainer
    stream: VideoStream
    stdin: _CountingStdinReader | None

    @property
    def rate(self) -> Fraction:
        rate = self.stream.guessed_rate or self.stream.average_rate or 25
        return Fraction(rate.numerator, rate.denominator)

    @property
    def offset(self) -> Fraction:
        start = Fraction(self.container.start_time or 0, av.time_base)
        return Fraction(0) if -_MAX_PRIMING_SECONDS < start < 0 else start

    @property
    def duration(self) -> Fraction:
        """The declared duration in seconds, or 0."""
        return Fraction(self.container.duration or 0, av.time_base)

    def frames(
        self,
        on_other_packet: Callable[[Packet], None] = lambda packet: None,
        start: Fraction = Fraction(0),
        end: Fraction | None = None,
        strict: bool = False,
    ) -> Iterator[VideoFrame]:
        """Yields frames that cover `start` to `end`. Other streams go to `on_other_packet`.

        Damage raises `InputError` if `strict`, and in a still image. Otherwise it is logged.
        """
        is_still = self.path.suffix.lower() in STILL_SUFFIXES
        detector = CorruptionDetector(
            str(self.path), self.container, self.stream, self.rate, strict or is_still
        )
        if end is None and not self.stdin and is_truncated(self.path, self.container):
            detector.record_truncation()
        is_avi, frames_past_end, has_decoded_frame = self.container.format.name == "avi", 0, False
        rewrite_pts = _create_pts_rewriter() if is_avi else lambda frame: frame
        decoder = self._get_decoder()
        if is_still and decoder.name in ("mjpeg", "png"):
            decoder.options = {"err_detect": "explode+crccheck"}
        recent_packets = _RecentPackets()
        packets = self._iter_packets(detector, on_other_packet)
        for packet in _skip_to_keyframe(packets, 0 if is_avi else start):
            # The last span needs one frame after `end`, and overlay detection needs another.
            if end is not None and frames_past_end > 1:
                if not packet.size or (get_time(packet) or 0) > end + INTERLEAVING_SECONDS:
                    break
                continue
            try:
                frames = decoder.decode(packet)
            except av.FFmpegError as error:
                frames = []
                # Packets before a recording's first keyframe are undecodable, but not damaged.
                if has_decoded_frame or is_still or not isinstance(error, av.InvalidDataError):
                    detector.record_error()
            recent_packets.append(packet, frames)
            if not packet.size and not self.stdin and recent_packets.has_undecoded_tail():
                frames = itertools.chain(frames, self._decode_tail(recent_packets, detector))
            for frame in map(rewrite_pts, frames):
                detector.check_frame(frame)
                check_frame_size(frame.height, frame.width)
                frames_past_end += end is not None and (frame.time or 0) >= end
                has_decoded_frame = True
                yield frame
        else:
            detector.check_end(self.stdin.size if self.stdin else self.path.stat().st_size)
        detector.log_report()

    def _decode_tail(
        self, recent_packets: _RecentPackets, detector: CorruptionDetector
    ) -> Iterator[VideoFrame]:
        """The frames after `recent.max_frame_pts`, decoded again on one thread.

        An error while a multithreaded decoder is flushed discards its buffered frames.
        """
        with open_video(self.path) as video:
            decoder = video._get_decoder()
            decoder.thread_count = 1
            for packet in itertools.dropwhile(lambda p: not p.is_keyframe, recent_packets.packets):
                try:
                    yield from filter(recent_packets.is_new, decoder.decode(packet))
                except av.FFmpegError:
                    if recent_packets.is_new(packet):
                        detector.record_error()

    def _iter_packets(
        self, detector: CorruptionDetector, on_other_packet: Callable[[Packet], None]
    ) -> Iterator[Packet]:
        """The video's packets with repaired timestamps, then an empty one to flush the decoder."""
        timeline = Timeline(self.container, self.stream, self.rate, -self.offset)
        audio_indices = {stream.index for stream in self.container.streams.audio}
        packets = timeline.repair_packets(self._demux_packets(detector))
        for packet in order_audio_packets(packets, audio_indices):
            if packet.stream is self.stream:
                yield packet
            else:
                on_other_packet(packet)
        flush: Packet = Packet()
        flush.time_base = self.stream.time_base or 1
        yield flush

    def _demux_packets(self, detector: CorruptionDetector) -> Iterator[Packet]:
        error_count = 0
        while error_count < _MAX_CONSECUTIVE_READ_ERRORS:
            try:
                for packet in self.container.demux():
                    if packet.size:
                        error_count = 0
                        detector.check_packet(packet)
                        yield packet
                return
            except av.FFmpegError:
                error_count += 1
                detector.record_error()

    def _get_decoder(self) -> Any:
        tags = {key.lower(): value for key, value in self.stream.metadata.items()}
        # Only libvpx reads the alpha that WebM stores beside each frame.
        library = {"vp8": "libvpx", "vp9": "libvpx-vp9"}.get(self.stream.codec_context.name)
        if library and tags.get("alpha_mode") == "1":
            return av.CodecContext.create(library, "r")
        return self.stream.codec_context


@contextlib.contextmanager
def open_video(path: Path) -> Iterator[Video]:
    """Opens a file and its main video stream."""
    stdin = _CountingStdinReader() if path == STANDARD_STREAM else None
    if not stdin and not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}")
    if not stdin and path.stat().st_size == 0:
        raise InputError(f"{path}: the file is empty")
    # FFmpeg would interpret %d in an image's name as a sequence pattern.
    is_numbered = path.suffix.lower() in STILL_SUFFIXES and re.search(r"%\d*d", str(path))
    pattern_options = {"pattern_type": "none"} if is_numbered else {}
    try:
        # The prefix makes a colon in a name literal. The whitelist blocks network playlists.
        container = av.open(
            stdin or f"file:{path}",
            "r",
            "yuv4mpegpipe" if stdin else None,
            container_options={"protocol_whitelist": "file"} | pattern_options,
        )
    except av.FFmpegError as error:
        expected = "YUV4MPEG" if stdin else "a video"
        raise InputError(f"{path}: cannot be read as {expected} ({error.strerror})") from error
    with container:
        streams = [
            stream
            for stream in container.streams.video
            if stream.codec_context and not stream.disposition & Disposition.attached_pic
        ]
        if len(streams) > 1:
            streams = _rank_streams(path, streams)
        # FFmpeg's tty demuxer would render a text file as video.
        if not streams or container.format.name == "tty" or not streams[0].codec_context.width:
            raise InputError(f"{path}: holds no video")
        codec = streams[0].codec_context
        check_frame_size(codec.height, codec.width)
        codec.thread_type = "AUTO"
        yield Video(path, container, streams[0], stdin)


def read_packets(path: Path) -> Iterator[Packet]:
    """Demuxes a file from its start, independently of any `Video`, up to the first read error."""
    options = {"protocol_whitelist": "file"}
    with (
        contextlib.suppress(av.FFmpegError),
        av.open(f"file:{path}", container_options=options) as container,
    ):
        yield from (packet for packet in container.demux() if packet.size)


def _rank_streams(path: Path, streams: list[VideoStream]) -> list[VideoStream]:
    """Sorts by preference: several frames, then the default flag. Marks unflagged cover art."""
    indices = {stream.index for stream in streams}
    probed = (p.stream_index for p in read_packets(path) if p.stream_index in indices)
    counts = collections.Counter(itertools.islice(probed, _PROBED_PACKETS))
    ranked = sorted(
        streams, key=lambda s: (counts[s.index] < 2, not s.disposition & Disposition.default)
    )
    for stream in ranked[1:]:
        if counts[stream.index] == 1 and stream.codec_context.name in ("mjpeg", "png"):
            stream.disposition = Disposition.attached_pic
    return ranked


def decode_video(path: Path) -> Generator[VideoFrame]:
    """A file's frames, in their own pixel format. Raises `InputError` at any damage."""
    with open_video(path) as video:
        yield from video.frames(strict=True)


def to_rgb(frame: VideoFrame) -> Frame:
    return frame.to_ndarray(format="rgb24")


def _skip_to_keyframe(packets: Iterator[Packet], start: Fraction | int) -> Iterator[Packet]:
    """Drops the packets before the last keyframe at or before `start`, without seeking."""
    group: list[Packet] = []
    for packet in packets if start else ():
        time = get_time(packet)
        if packet.is_keyframe and time is not None and time <= start:
            group.clear()
        group.append(packet)
        if time is None or time > start:
            break
    yield from group
    yield from packets


def _create_pts_rewriter() -> Callable[[VideoFrame], VideoFrame]:
    """Derives pts from dts. AVI stores no pts, and FFmpeg's estimate is wrong for B-frames."""
    delay = None

    def rewrite_pts(frame: VideoFrame) -> VideoFrame:
        nonlocal delay
        delay = (frame.dts or 0) if delay is None else delay
        frame.pts = None if frame.dts is None else frame.dts - delay
        return frame

    return rewrite_pts
