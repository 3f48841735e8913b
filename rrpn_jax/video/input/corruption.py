"""Detection of corruption and truncation that FFmpeg does not report."""

import logging
import re
from fractions import Fraction
from pathlib import Path

import av
from av.container import InputContainer
from av.packet import Packet
from av.video import VideoFrame, VideoStream

from rrpn_jax.errors import InputError

log = logging.getLogger(__name__)

# Other demuxers estimate the duration, so an earlier end does not imply truncation.
_EXACT_DURATION_FORMATS = ("mov", "matroska")
_DURATION_TOLERANCE_SECONDS = 0.5
# An upper bound on the header size of a Matroska cluster and block.
_MAX_FRAMING_BYTES = 64
# The segment's element ID and 8-byte size. Does not match a live recording's unknown size.
_MATROSKA_SEGMENT = re.compile(rb"\x18\x53\x80\x67\x01(\0.{6})", re.DOTALL)
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
# A marker that has a length field, or the end-of-image marker.
_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


class CorruptionDetector:
    """Detects damage in one video stream's packets and frames.

    If `strict`, the first error raises `InputError`. Otherwise `log_report` summarises them.
    """

    def __init__(
        self,
        name: str,
        container: InputContainer,
        stream: VideoStream,
        rate: Fraction,
        strict: bool,
    ) -> None:
        self._name, self._container, self._stream, self._rate = name, container, stream, rate
        self._format = container.format.name.partition(",")[0]
        self._max_packet_end = Fraction(0)
        self._frame_time: float | None = None
        self._last_packet: Packet | None = None
        self._next_offset, self._resync_frames, self._next_dts = 0, 0, 0
        self._strict, self._is_truncated, self._frame_count = strict, False, 0
        self._error_times: list[float] = []

    def record_error(self) -> None:
        if self._strict:
            time = self._frame_time or 0
            raise InputError(f"{self._name}: the file is damaged near {time:.1f} s")
        self._error_times.append(self._frame_time or 0.0)

    def record_truncation(self) -> None:
        if self._strict:
            raise InputError(f"{self._name}: the file is damaged or truncated; frames are missing")
        self._is_truncated = True

    def log_report(self) -> None:
        messages = []
        if times := self._error_times:
            first, last = f"{times[0]:.1f} s", f"{times[-1]:.1f} s"
            messages.append(
                f"errors near {first}" if first == last else f"errors from {first} to {last}"
            )
        if self._is_truncated:
            messages.append(f"truncated or incomplete, ends at {self._frame_time or 0:.1f} s")
        if messages and self._frame_count:
            log.warning(
                "%s: the file is damaged (%s); using the %d decodable frames",
                self._name, "; ".join(messages), self._frame_count,
            )  # fmt: skip

    def check_packet(self, packet: Packet) -> None:
        if packet.pts is not None:
            end = (packet.pts + (packet.duration or 0)) * packet.time_base
            self._max_packet_end = max(self._max_packet_end, end)
        # On an error the Matroska demuxer skips to the next cluster, and only logs it.
        if self._format == "matroska" and packet.pos is not None:
            if self._next_offset and packet.pos > self._next_offset + _MAX_FRAMING_BYTES:
                self._resync_frames = 32
            side_data_size = sum(entry.data_size for entry in packet.iter_sidedata())
            self._next_offset = max(self._next_offset, packet.pos) + packet.size + side_data_size
        if packet.stream is self._stream:
            self._last_packet = packet
            self._next_dts = max(self._next_dts, (packet.dts or 0) + 1)
        is_checked = packet.stream is self._stream or not self._strict
        if packet.is_corrupt and is_checked and self._frame_time is not None:
            self.record_error()

    def check_frame(self, frame: VideoFrame) -> None:
        time = frame.time if frame.time is not None else self._frame_time or 0.0
        has_gap = self._frame_time is not None and time - self._frame_time > 1.5 / self._rate
        if frame.is_corrupt or frame.decode_error_flags or (has_gap and self._resync_frames > 0):
            self.record_error()
        self._frame_count += 1
        self._frame_time, self._resync_frames = time, self._resync_frames - 1

    def check_end(self, size: int) -> None:
        """Checks for truncation after the last packet of an input of `size` bytes."""
        duration, packet = (self._container.duration or 0) / av.time_base, self._last_packet
        is_too_short = (
            self._format in _EXACT_DURATION_FORMATS
            and self._max_packet_end < duration - _DURATION_TOLERANCE_SECONDS
        )
        has_partial_frame = (
            self._format == "yuv4mpegpipe" and packet and size > (packet.pos or 0) + packet.size
        )
        # The AVI demuxer assigns consecutive dts values. The last two frames may be empty.
        has_missing_frames = self._format == "avi" and self._next_dts < self._stream.frames - 2
        if is_too_short or has_partial_frame or has_missing_frames:
            self.record_truncation()
        # A partial transport packet alone does not prove that a decoded frame is damaged.
        if self._format == "mpegts" and all(size % unit for unit in _TRANSPORT_PACKET_SIZES):
            self._is_truncated = True


def is_truncated(path: Path, container: InputContainer) -> bool:
    """Whether a file is shorter than its header declares. Does not decode."""
    format, size = container.format.name.partition(",")[0], path.stat().st_size
    with path.open("rb") as file:
        header = file.read(128)
        file.seek(max(size - 64, 0))
        tail = file.read()
    declared_size = 0
    if format == "mov":
        entries = (s.index_entries[-1] for s in container.streams if len(s.index_entries))
        declared_size = max((entry.pos + entry.size for entry in entries), default=0)
    elif format == "matroska" and (segment := _MATROSKA_SEGMENT.search(header)):
        declared_size = segment.end() + int.from_bytes(segment[1])
    elif path.suffix.lower() in (".jpg", ".jpeg") and header.startswith(b"\xff\xd8"):
        return not _has_jpeg_end_marker(path.read_bytes())
    return size < declared_size or (format == "gif" and b"\0;" not in tail)


def _has_jpeg_end_marker(content: bytes) -> bool:
    """Skips segments by their length, since an EXIF thumbnail has an end marker of its own."""
    position = 0
    while marker := _JPEG_MARKER.search(content, position):
        if marker[0] == b"\xff\xd9":
            return True
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
    return False
