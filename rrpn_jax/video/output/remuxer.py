"""Remuxing of audio, subtitles, attachments, chapters and tags."""

import functools
import io
import itertools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.audio import AudioStream
from av.container import OutputContainer
from av.packet import Packet
from av.stream import Disposition, Stream

from rrpn_jax.errors import InputError
from rrpn_jax.video.input.reader import Video, read_packets
from rrpn_jax.video.input.timeline import has_discontinuous_clock, retime_packet
from rrpn_jax.video.output.audio import AudioConverter
from rrpn_jax.video.output.formats import Container
from rrpn_jax.video.output.timecode import convert_timecode
from rrpn_jax.video.temporal.timing import Retiming

log = logging.getLogger(__name__)

# Tags that describe the input's encoding, and so do not apply to the output.
_STALE_TAGS = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|vendor_id|alpha_mode"
    r"|(bps|duration|number_of_\w+|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
# MP4 and MOV have standard fields for these. Any other tag requires `use_metadata_tags`.
_STANDARD_TAGS = {
    "album", "artist", "comment", "copyright", "creation_time", "date", "description", "genre",
    "timecode", "title",
}  # fmt: skip


def get_tag_options(video: Video | None, container: Container) -> dict[str, str]:
    """The muxer's options for keeping every tag."""
    if video is None or container.muxer not in ("mov", "mp4"):
        return {}
    if {key.lower() for key in _drop_stale_tags(video.container.metadata)} <= _STANDARD_TAGS:
        return {}
    if container.muxer == "mp4" and any(map(_is_cover, video.container.streams)):
        log.warning("mp4 with cover art stores only its standard tags")
        return {}
    return {"movflags": "use_metadata_tags"}


class StreamRemuxer:
    """Copies supported streams, transcodes others, and logs the dropped ones on construction.

    `initial_packets` were read before the first frame, and include any cover art.
    With `lossless`, PCM audio that cannot be copied to MP4 becomes FLAC.
    """

    def __init__(
        self,
        video: Video,
        output: OutputContainer,
        container: Container,
        retiming: Retiming,
        initial_packets: Sequence[Packet],
        lossless: bool = False,
    ) -> None:
        self._output, self._container, self._retiming = output, container, retiming
        self._path, self._writers = video.path, dict[int, Callable[[Packet], None]]()
        self._audio_converters: dict[int, AudioConverter] = {}
        self._lossless, self._damaged_indices = lossless, set[int]()
        output.metadata.update(self._convert_tags(video.container.metadata, video.rate))
        output.streams.video[0].metadata.update(
            self._convert_tags(video.stream.metadata, video.rate)
        )
        # Matroska requires its attachments after its tracks.
        for stream in sorted(
            video.container.streams, key=lambda s: _is_cover(s) or s.type == "attachment"
        ):
            if stream is not video.stream and not (
                container.audio and self._add_stream(stream, initial_packets)
            ):
                self._report_dropped_stream(stream)
        self._copy_chapters(video)

    def forward(self, packet: Packet) -> None:
        index = packet.stream_index
        if packet.size and (write := self._writers.get(index)):
            try:
                write(packet)
            except av.InvalidDataError:
                self._damaged_indices.add(index)
            except av.FFmpegError as error:
                if isinstance(error, OSError):
                    raise InputError(f"the output cannot be written ({error.strerror})") from error
                raise InputError(
                    f"{self._path}: stream {index} cannot be written ({error.strerror})"
                ) from error

    def finish(self) -> None:
        for index, converter in self._audio_converters.items():
            converter.finish()
            if converter.is_damaged:
                self._damaged_indices.add(index)
        for index in sorted(self._damaged_indices):
            log.warning("%s: stream %d is damaged; skipped its invalid packets", self._path, index)

    def _convert_tags(self, tags: Mapping[str, str], source_rate: Fraction) -> dict[str, str]:
        output_rate, start = self._retiming.compute_output_rate(source_rate), self._retiming.start
        converted = _drop_stale_tags(tags)
        for key in [key for key in converted if key.lower() == "timecode"]:
            converted[key] = convert_timecode(converted[key], source_rate, output_rate, start)
        return converted

    def _add_stream(self, stream: Any, initial_packets: Sequence[Packet]) -> bool:
        container, codec = self._container, stream.codec_context
        if _is_cover(stream) or stream.type == "attachment":
            return self._add_attachment(stream, initial_packets)
        if stream.type == "audio" and not codec:
            raise InputError(f"audio stream {stream.index} has an unsupported codec")
        if stream.type not in ("audio", "subtitle") or not codec:
            return False
        is_stretched = stream.type == "audio" and self._retiming.slow > 1
        target: Any
        if (
            not is_stretched
            and _supports_stream(container, stream)
            and not _changes_aac_format(self._path, stream)
        ):
            target = self._output.add_stream_from_template(stream, opaque=True)
            if stream.type == "audio":
                target.codec_context.initial_padding = _compute_initial_padding(stream)
            self._writers[stream.index] = functools.partial(self._copy_packet, target)
        elif isinstance(stream, AudioStream) and container.audio:
            message_suffix = ", slowed to match at its own pitch" * is_stretched
            is_exact = self._lossless and _is_pcm_in_mp4(container, stream) and not is_stretched
            encoder = "flac" if is_exact else container.audio
            log.info("converting %s audio to %s%s", codec.name, encoder, message_suffix)
            converter = AudioConverter(self._output, encoder, stream, self._retiming)
            self._audio_converters[stream.index] = converter
            target, self._writers[stream.index] = converter.stream, converter.write
        elif codec.codec.text_sub and container.subtitles:
            log.info("converting %s subtitles to %s", codec.name, container.subtitles)
            target = self._output.add_stream(container.subtitles, time_base=Fraction(1, 1000))
            codec.open(strict=False)
            target.codec_context.subtitle_header = codec.subtitle_header
            self._writers[stream.index] = functools.partial(self._convert_cue, target)
        else:
            return False
        target.metadata.update(_drop_stale_tags(stream.metadata))
        target.disposition = stream.disposition
        return True

    def _add_attachment(self, stream: Any, initial_packets: Sequence[Packet]) -> bool:
        cover_packet = next((packet for packet in initial_packets if packet.stream is stream), None)
        if self._container.muxer == "matroska" and stream.type == "attachment":
            self._output.add_stream_from_template(stream)
        elif self._container.muxer == "matroska" and cover_packet:
            kind = stream.codec_context.name.replace("mjpeg", "jpeg")
            name = stream.metadata.get("filename", f"cover.{kind.replace('jpeg', 'jpg')}")
            self._output.add_attachment(name, f"image/{kind}", bytes(cover_packet))
        elif (
            self._container.muxer == "mp4"
            and cover_packet
            and _supports_stream(self._container, stream)
        ):
            target = self._output.add_stream_from_template(stream, opaque=True)
            target.disposition = stream.disposition
            self._writers[stream.index] = functools.partial(self._mux_packet, target)
        else:
            return False
        return True

    def _report_dropped_stream(self, stream: Stream) -> None:
        # MOV stores chapters and the timecode in data streams, and the muxer recreates those.
        if stream.type != "data" or not (
            "timecode" in stream.metadata or stream.container.chapters()
        ):
            kind = "cover art" if _is_cover(stream) else stream.type
            log.warning(
                "dropping stream %d (%s) from %s", stream.index, kind, self._container.muxer
            )

    def _copy_chapters(self, video: Video) -> None:
        chapters = []
        for chapter in video.container.chapters():
            time_base = chapter["time_base"] or 0
            interval = self._to_output_interval(
                *(chapter[key] * time_base - video.offset for key in ("start", "end"))
            )
            if interval:
                start, end = (round(1000 * time) for time in interval)
                chapters.append(
                    chapter | {"start": start, "end": end, "time_base": Fraction(1, 1000)}
                )
        if self._container.audio:
            self._output.set_chapters(chapters)
        elif chapters:
            log.warning("dropping the chapters from %s", self._container.muxer)

    def _to_output_interval(
        self, start: Fraction, end: Fraction
    ) -> tuple[Fraction, Fraction] | None:
        """The intersection of an interval with the selected time range, in output time."""
        retiming = self._retiming
        if not (retiming.includes_time(start) or start < retiming.start < end):
            return None
        bounds = max(start, retiming.start), min(end, retiming.end or end)
        return retiming.to_output_time(bounds[0]), retiming.to_output_time(bounds[1])

    def _copy_packet(self, stream: Stream, packet: Packet) -> None:
        if stream.type == "subtitle":
            self._write_cue(stream, packet, packet)
        elif packet.pts is None or self._retiming.includes_time(packet.pts * packet.time_base):
            retime_packet(packet, self._retiming.to_output_time)
            self._mux_packet(stream, packet)

    def _convert_cue(self, stream: Any, packet: Any) -> None:
        cue = packet.stream.codec_context.decode2(packet)
        # MP4 fills the time between cues with empty ones.
        if cue and any(line.dialogue for line in cue):
            self._write_cue(stream, stream.codec_context.encode_subtitle(cue), packet)

    def _write_cue(self, stream: Stream, cue: Packet, source_packet: Packet) -> None:
        time_base, start = source_packet.time_base, source_packet.pts or 0
        end = start + (source_packet.duration or 0)
        if interval := self._to_output_interval(start * time_base, end * time_base):
            cue.time_base = time_base
            cue.pts = cue.dts = round(interval[0] / time_base)
            cue.duration = round((interval[1] - interval[0]) / time_base)
            self._mux_packet(stream, cue)

    def _mux_packet(self, stream: Stream, packet: Packet) -> None:
        packet.stream = stream
        self._output.mux(packet)


def _is_cover(stream: Stream) -> bool:
    return bool(stream.disposition & Disposition.attached_pic)


def _drop_stale_tags(tags: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in tags.items() if not _STALE_TAGS.fullmatch(key)}


def _compute_initial_padding(stream: Any) -> int:
    """The sample count before time zero. Only one packet before the edit list is copied."""
    codec = stream.codec_context
    discarded = list(itertools.takewhile(lambda entry: entry.is_discard, stream.index_entries))
    if not discarded:
        return codec.initial_padding
    return max(round(-discarded[-1].timestamp * stream.time_base * codec.sample_rate), 0)


def _is_pcm_in_mp4(container: Container, stream: Any) -> bool:
    """Few players support it, and the muxer fails on close if the layout is unspecified."""
    return container.muxer == "mp4" and stream.codec_context.name.startswith("pcm_")


def _changes_aac_format(path: Path, stream: Any) -> bool:
    """ADTS stores the sample rate and layout in each packet; the output stores them only once."""
    if stream.codec_context.name != "aac" or not has_discontinuous_clock(stream.container):
        return False
    packets = (packet for packet in read_packets(path) if packet.stream_index == stream.index)
    headers = (int.from_bytes(bytes(packet)[:4]) for packet in packets)
    # After the 12-bit sync word: the profile, the sample rate index and the channel configuration.
    return len({header & 0xFDC0 for header in headers if header >> 20 == 0xFFF}) > 1


def _supports_stream(container: Container, stream: Any) -> bool:
    """Writes a header to memory, since muxers such as MOV reject some codecs that they list."""
    # FFmpeg accepts this combination, but it is non-standard and few players support it.
    if container.muxer in ("mov", "mp4") and stream.codec_context.name == "vorbis":
        return False
    if _is_pcm_in_mp4(container, stream):
        return False
    try:
        with av.open(io.BytesIO(), "w", format=container.muxer) as probe:
            probe.add_stream_from_template(stream, opaque=True)
            probe.start_encoding()
    except ValueError, av.FFmpegError:
        return False
    return True
