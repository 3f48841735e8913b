"""Repairs packet timestamps that restart, jump or repeat, and keeps the streams in sync."""

import collections
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction

import av
from av.container import InputContainer
from av.packet import Packet
from av.video import VideoStream

log = logging.getLogger(__name__)

# The maximum timestamp difference between adjacent packets of a file.
INTERLEAVING_SECONDS = 10
# Longer intervals without any packet are discontinuities. MPEG streams have a free-running
# clock; in other containers a long interval can be a still frame of a screen recording.
_MAX_MPEG_GAP_SECONDS, _MAX_GAP_SECONDS = 10, 600
# A smaller step backwards is jitter.
_MAX_JITTER_SECONDS = 0.5
_MAX_REORDERED_FRAMES = 16
# An audio packet that would need a longer delay to follow its predecessor is dropped.
_MAX_AUDIO_DELAY_SECONDS = 0.07
_MAX_LOOKAHEAD_PACKETS = 5000


def retime_packet(packet: Packet, map_time: Callable[[Fraction], Fraction]) -> None:
    packet.pts, packet.dts = (
        None if ticks is None else round(map_time(ticks * packet.time_base) / packet.time_base)
        for ticks in (packet.pts, packet.dts)
    )


def get_time(packet: Packet) -> Fraction | None:
    return None if packet.pts is None else packet.pts * packet.time_base


def has_discontinuous_clock(container: InputContainer) -> bool:
    """Whether the format can be joined by concatenation, as MPEG-TS and MPEG-PS can."""
    return bool(container.format.flags & av.format.Flags.ts_discont.value)


class _StreamClock:
    """One stream's `offset`, and its latest timestamps in seconds with that offset applied."""

    def __init__(self, offset: Fraction) -> None:
        self.offset, self.segment_start, self.duration = offset, math.inf, 0.0
        self.times = collections.deque[float](maxlen=_MAX_REORDERED_FRAMES)

    @property
    def end(self) -> float:
        return max(self.times) + self.duration


class Timeline:
    """Adds `offset` to all timestamps, and changes it at each discontinuity.

    The audio streams and `video` define the clock. Streams that jump together get one offset.
    """

    def __init__(
        self, container: InputContainer, video: VideoStream, rate: Fraction, offset: Fraction
    ) -> None:
        self._video_index, self._rate, self._offset = video.index, rate, offset
        self._clocks = {s.index: _StreamClock(offset) for s in (video, *container.streams.audio)}
        is_mpeg = has_discontinuous_clock(container)
        self._max_gap = max(
            _MAX_MPEG_GAP_SECONDS if is_mpeg else _MAX_GAP_SECONDS, 10 / float(rate)
        )
        self._queue = collections.deque[Packet]()

    def repair_packets(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        while (packet := self._queue.popleft() if self._queue else next(packets, None)) is not None:
            clock = self._clocks.get(packet.stream_index)
            is_timed = self._is_timed(packet)
            if clock and is_timed:
                if not clock.times:
                    clock.offset = self._offset
                elif self._is_discontinuous(packet, clock.offset):
                    self._resolve_discontinuity(packet, packets)
            if offset := clock.offset if clock else self._offset:
                retime_packet(packet, offset.__add__)
            if clock and is_timed:
                clock.times.append(_get_seconds(packet))
                clock.segment_start = min(clock.segment_start, clock.times[-1])
                is_video = packet.stream_index == self._video_index
                duration = 1 / self._rate if is_video else (packet.duration or 0) * packet.time_base
                # MP4 stores a gap as the duration of the packet before it.
                clock.duration = float(duration if is_video or duration < 1 else clock.duration)
            yield packet

    def _is_timed(self, packet: Packet) -> bool:
        is_tracked = packet.stream_index in self._clocks
        return is_tracked and packet.pts is not None and not packet.is_discard

    def _is_discontinuous(self, packet: Packet, offset: Fraction) -> bool:
        clock, time = self._clocks[packet.stream_index], _get_seconds(packet) + offset
        if time - max(c.times[-1] for c in self._clocks.values() if c.times) > self._max_gap:
            return True
        # The smaller of two, so that a return from one outlier is not a step backwards.
        previous = min(clock.times[-1], clock.times[-min(2, len(clock.times))])
        if packet.stream_index == self._video_index and not packet.is_keyframe:
            return previous - time > _MAX_JITTER_SECONDS + _MAX_REORDERED_FRAMES / self._rate
        has_restarted = time <= clock.segment_start + 1e-3 < previous
        return has_restarted or previous - time > _MAX_JITTER_SECONDS

    def _resolve_discontinuity(self, packet: Packet, packets: Iterator[Packet]) -> None:
        index, time = packet.stream_index, _get_seconds(packet)
        clock, first_packets, next_time = self._clocks[index], {index: packet}, None
        for next_packet in filter(self._is_timed, self._peek_packets(packets)):
            other_clock = self._clocks[next_packet.stream_index]
            if other_clock is clock:
                next_time = _get_seconds(next_packet) if next_time is None else next_time
                if abs(_get_seconds(next_packet) - time) > INTERLEAVING_SECONDS:
                    break
            elif other_clock.times and self._is_discontinuous(next_packet, other_clock.offset):
                first_packets.setdefault(next_packet.stream_index, next_packet)
            if next_time is not None and len(first_packets) == len(self._clocks):
                break
        previous = clock.times[-1] - clock.offset
        if next_time is not None and 4 * abs(next_time - previous) < abs(next_time - time):
            # One wrong timestamp: the next packet continues the old clock.
            packet.pts = packet.dts = round((clock.end - clock.offset) / packet.time_base)
            return
        # A stream that lags the others, or was absent at the jump, uses their offset.
        is_pending = clock.offset != self._offset
        if not is_pending or self._is_discontinuous(packet, self._offset):
            jump = time + clock.offset - clock.end
            log.info("removing a timestamp jump of %+.1f s at %.1f s", jump, clock.end)
            self._offset = self._compute_offset(first_packets)
        clock.offset, clock.segment_start = self._offset, math.inf
        clock.times.clear()

    def _compute_offset(self, first_packets: dict[int, Packet]) -> Fraction:
        """The offset with which no stream overlaps itself, rounded to the video's frame grid."""
        offsets = {
            index: Fraction(self._clocks[index].end - _get_seconds(packet))
            for index, packet in first_packets.items()
        }
        latest = max(offsets.values())
        video = offsets.get(self._video_index, latest)
        return video + round((latest - video) * self._rate) / self._rate

    def _peek_packets(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        yield from list(self._queue)
        while len(self._queue) < _MAX_LOOKAHEAD_PACKETS:
            if (packet := next(packets, None)) is None:
                return
            self._queue.append(packet)
            yield packet


def _get_seconds(packet: Packet) -> float:
    return float((packet.pts or 0) * packet.time_base)


def order_audio_packets(packets: Iterable[Packet], audio_indices: set[int]) -> Iterator[Packet]:
    """Makes audio timestamps strictly increasing, and drops packets outside the edit list."""
    preroll: dict[int, Packet] = {}
    # By stream index: the last packet's input pts, output pts and output end.
    previous: dict[int, tuple[int, int, int]] = {}
    for packet in packets:
        index, pts = packet.stream_index, packet.pts
        if index not in audio_indices or pts is None:
            yield packet
            continue
        # A parser, such as AC-3's, can lose the discard flag of the last hidden packet.
        if packet.is_discard or (index in preroll and pts + (packet.duration or 1) <= 0):
            preroll[index] = packet
            continue
        output_pts = pts
        if index in previous:
            last_input_pts, last_pts, last_end = previous[index]
            if pts <= last_pts:
                delay = (last_end - pts) * packet.time_base
                if pts != last_input_pts and delay > _MAX_AUDIO_DELAY_SECONDS:
                    continue
                output_pts = packet.pts = packet.dts = last_end
        elif index in preroll:
            # A transform codec needs one earlier packet to decode the first audible one.
            yield preroll[index]
        previous[index] = pts, output_pts, output_pts + (packet.duration or 1)
        yield packet
