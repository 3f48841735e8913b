"""Streaming interpolation of one video or image sequence."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path

from av.audio import AudioStream
from av.packet import Packet
from av.video import VideoFrame

from rrpn_jax.errors import InputError
from rrpn_jax.limits import DEFAULT_CRF, check_levels
from rrpn_jax.model.interpolator import Interpolator, load
from rrpn_jax.video.input.sources import Source, open_source
from rrpn_jax.video.output.container import open_output
from rrpn_jax.video.output.formats import Quality, get_container
from rrpn_jax.video.output.plan import EncodingPlan
from rrpn_jax.video.output.remuxer import StreamRemuxer, get_tag_options
from rrpn_jax.video.output.writer import check_target, is_sequence
from rrpn_jax.video.pixels import create_frame
from rrpn_jax.video.temporal.interpolation import OutputFrame, interpolate_spans
from rrpn_jax.video.temporal.planes import interpolate_planes
from rrpn_jax.video.temporal.timing import FrameTiming, Number, Retiming, parse_rate

ProgressCallback = Callable[[int, int | None], None]
# Browsers display a GIF frame shorter than 20 ms for 100 ms.
MAX_GIF_RATE = 50


def interpolate_video(
    source: str | Path | Sequence[str | Path],
    target: str | Path,
    *,
    model: Interpolator | str | Path = "fast",
    levels: int | None = None,
    factor: int | None = None,
    fps: Number | None = None,
    slow: Number = 1,
    start: Number = 0,
    end: Number | None = None,
    input_fps: Number | None = None,
    codec: str | None = None,
    crf: int = DEFAULT_CRF,
    lossless: bool = False,
    pixel_format: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = lambda *_: None,
) -> int:
    """The API of `rrpn interpolate`. Returns the number of frames written.

    `progress` receives the count of processed input frames and the estimated total.
    """
    paths = [Path(path) for path in ([source] if isinstance(source, str | Path) else source)]
    retiming, target = Retiming.parse(factor, fps, slow, start, end), Path(target)
    rate = None if input_fps is None else parse_rate("input fps", input_fps)
    container, quality = get_container(target), Quality(codec, crf, lossless, pixel_format)
    if levels is not None:
        check_levels(levels)
    is_single_image = container.is_images and not is_sequence(target)
    if is_single_image and (len(paths) != 2 or retiming not in (Retiming(), Retiming(2))):
        raise InputError(
            f"{target}: a single output image needs exactly two input images and factor 2; "
            f"for a sequence, write %06d{target.suffix}"
        )

    packet_buffer = _PacketBuffer(retiming.start)
    with open_source(paths, retiming, rate, packet_buffer.append) as reader:
        check_target(target, overwrite, reader.files)
        retiming = retiming.resolve_rate(reader.rate, container.is_constant_rate)
        output_rate = retiming.compute_output_rate(reader.rate)
        if container.muxer == "gif" and output_rate > MAX_GIF_RATE:
            raise InputError(
                f"{target}: GIF supports at most {MAX_GIF_RATE} fps; set a lower rate with --fps"
            )
        model = model if isinstance(model, Interpolator) else load(model)
        frame_count = _write_output(
            model, levels, reader, packet_buffer, target, retiming, quality, overwrite, progress
        )
    return 1 if is_single_image else frame_count


class _PacketBuffer:
    """Buffers non-video packets until the first frame has determined the output header."""

    def __init__(self, start: Fraction) -> None:
        self.packets, self._start = list[Packet](), start
        self._forward: Callable[[Packet], None] = self.packets.append

    def append(self, packet: Packet) -> None:
        is_audio = isinstance(packet.stream, AudioStream) and packet.pts is not None
        if not is_audio or (packet.pts or 0) * packet.time_base > self._start - 1:
            self._forward(packet)

    def flush(self, forward: Callable[[Packet], None]) -> None:
        self._forward = forward
        for packet in self.packets:
            forward(packet)
        self.packets.clear()


def _write_output(
    model: Interpolator,
    levels: int | None,
    source: Source,
    packet_buffer: _PacketBuffer,
    target: Path,
    retiming: Retiming,
    quality: Quality,
    overwrite: bool,
    progress: ProgressCallback,
) -> int:
    container, video = get_container(target), source.video
    if (first := next(source.frames, None)) is None:
        raise InputError(f"{source.files[0]}: has no frame that can be decoded at or after start")
    plan = EncodingPlan(first, source, container, quality)
    rate = retiming.compute_output_rate(source.rate)
    variable_time_base = retiming.compute_time_base(source.ticks_per_second, source.rate)
    duration = min(retiming.end or source.duration, source.duration) - retiming.start
    tracker = _ProgressTracker(progress, round(duration * source.rate) if duration > 0 else None)
    spans = plan.iter_spans(itertools.chain([first], source.frames), source.rate)
    predict = functools.partial(interpolate_planes, levels=levels, format_info=plan.format_info)

    time_base = 1 / rate if container.is_constant_rate else variable_time_base
    options = get_tag_options(video, container)
    with open_output(target, plan, rate, time_base, options, overwrite) as (output, track):
        remuxer = video and StreamRemuxer(
            video, output, container, retiming, packet_buffer.packets, quality.lossless
        )
        packet_buffer.flush(remuxer.forward if remuxer else lambda packet: None)

        outputs = interpolate_spans(model, predict, spans, retiming, source.origin)
        frame_count = 0
        for timing, frame in _iter_frames(outputs, plan, container.is_images, tracker.update):
            time = frame_count / rate if container.is_constant_rate else timing.time
            track.write(frame, time, timing.duration)
            frame_count += 1
        if not frame_count:
            raise InputError(f"{source.files[0]}: has no frame between start and end")
        track.finish()
        if remuxer:
            remuxer.finish()
    progress(tracker.frame_count, tracker.frame_count)
    return frame_count


def _iter_frames(
    outputs: Iterable[OutputFrame],
    plan: EncodingPlan,
    is_images: bool,
    on_input: Callable[[object], None],
) -> Iterator[tuple[FrameTiming, VideoFrame]]:
    for timing, input_frame, planes in outputs:
        on_input(input_frame)
        # A colour profile on input images but not on interpolated ones would cause flicker.
        if planes or is_images:
            yield timing, create_frame(planes or input_frame.planes, plan.template)
        else:
            yield timing, input_frame.frame


class _ProgressTracker:
    """Calls `progress` once for each distinct input frame."""

    def __init__(self, progress: ProgressCallback, total: int | None) -> None:
        self.frame_count, self._progress, self._total = 0, progress, total
        self._previous: object = None

    def update(self, input_frame: object) -> None:
        if input_frame is not self._previous:
            self._progress(self.frame_count, self._total)
            self.frame_count, self._previous = self.frame_count + 1, input_frame
