"""Input and output frame timing. Times are exact fractions of a second."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, Self

from rrpn_jax.errors import InputError
from rrpn_jax.limits import MAX_FACTOR, check_factor

if TYPE_CHECKING:
    from av.video import VideoFrame

# Matroska rounds timestamps to milliseconds, so times within this tolerance are equal.
TOLERANCE = Fraction(1, 1000)
# With a finer time base, a frame duration of a few minutes would overflow in MP4.
MAX_TICKS_PER_SECOND = 7_200_000
# Bounds the memory for frames that wait for a later timestamp.
_MAX_PENDING_FRAMES = 16

Number = Fraction | float | str


class Span[Frame](NamedTuple):
    """The interval from one input frame to the next. The last frame has no `next_frame`."""

    frame: Frame
    next_frame: Frame | None
    start: Fraction
    end: Fraction


class FrameTiming(NamedTuple):
    """An output frame's position t in [0, 1) within its span, and its output timestamp."""

    t: Fraction
    time: Fraction
    duration: Fraction


def iter_spans(frames: Iterable["VideoFrame"], rate: Fraction) -> Iterator[Span["VideoFrame"]]:
    """Pairs each frame with the next. `rate` repairs a rounded, missing or backward timestamp."""
    previous, start = None, Fraction(0)
    for frame, time in _make_monotonic(_read_timestamps(frames, rate), rate):
        if previous is not None:
            yield Span(previous, frame, start, time)
        previous, start = frame, time
    if previous is not None:
        duration = previous.duration * (previous.time_base or 0)
        end = start + (duration if duration > TOLERANCE + 1 / rate else 1 / rate)
        yield Span(previous, None, start, end)


def _read_timestamps(
    frames: Iterable["VideoFrame"], rate: Fraction
) -> Iterator[tuple["VideoFrame", Fraction]]:
    """Snaps times to the frame grid. Replaces one that is missing, or later than its successor."""
    timed_frames = (
        (frame, None if frame.pts is None or not frame.time_base else frame.pts * frame.time_base)
        for frame in frames
    )
    origin, previous = None, Fraction(0)
    for (frame, time), (_, next_time) in itertools.pairwise(
        itertools.chain(timed_frames, [(None, None)])
    ):
        assert frame is not None
        if origin is None:
            origin = time = time or Fraction(0)
        elif time is None:
            time = previous + 1 / rate
        elif next_time is not None and previous < next_time < time:
            time = (previous + next_time) / 2
        nearest = origin + round((time - origin) * rate) / rate
        previous = nearest if abs(time - nearest) <= TOLERANCE else time
        yield frame, previous


def _make_monotonic(
    timed_frames: Iterable[tuple["VideoFrame", Fraction]], rate: Fraction
) -> Iterator[tuple["VideoFrame", Fraction]]:
    """Spreads frames whose time does not advance over the interval before the next later time."""
    pending: list[VideoFrame] = []
    latest = None
    for frame, time in timed_frames:
        if latest is not None and time <= latest:
            pending.append(frame)
            if len(pending) > _MAX_PENDING_FRAMES:
                latest += 1 / rate
                yield pending.pop(0), latest
            continue
        if latest is not None and pending:
            step = min((time - latest) / (len(pending) + 1), 1 / rate)
            yield from zip(pending, itertools.count(latest + step, step))
            pending.clear()
        latest = time
        yield frame, time
    if latest is not None:
        yield from zip(pending, itertools.count(latest + 1 / rate, 1 / rate))


def parse_number(name: str, value: Number) -> Fraction:
    """Parses a non-negative decimal or fraction."""
    numerator, _, denominator = str(value).partition("/")
    try:
        number = float(numerator) / float(denominator or 1)
    except ValueError, ZeroDivisionError:
        number = math.nan
    if not 0 <= number < 1e9:
        raise InputError(f"{name} must be a non-negative decimal or fraction, not {value}")
    return Fraction(number).limit_denominator(100_000)


def parse_rate(name: str, value: Number) -> Fraction:
    """Parses a frame rate. Rounded NTSC rates, such as 23.976, become exact: 24000/1001."""
    rate = parse_number(name, value)
    if not Fraction(1, 1000) <= rate <= 100_000:
        raise InputError(f"{name} must be in [0.001, 100000], not {value}")
    ntsc = round(rate * Fraction(1001, 6000)) * Fraction(6000, 1001)
    is_rounded_ntsc = rate.denominator > 1 and abs(rate - ntsc) < 0.005 and "/" not in str(value)
    return ntsc if is_rounded_ntsc and ntsc else rate.limit_denominator(10_000)


def parse_time(name: str, value: Number) -> Fraction:
    """Seconds, or [hours:]minutes:seconds."""
    parts = [parse_number(name, part) for part in str(value).split(":", 2)]
    return sum((60**index * part for index, part in enumerate(reversed(parts))), Fraction(0))


@dataclasses.dataclass(frozen=True)
class Retiming:
    """`factor` frames per input frame, or a constant `fps`, from `start` to `end` of the input."""

    factor: int | None = None
    fps: Fraction | None = None
    slow: Fraction = Fraction(1)
    start: Fraction = Fraction(0)
    end: Fraction | None = None

    @classmethod
    def parse(
        cls,
        factor: int | None = None,
        fps: Number | None = None,
        slow: Number = 1,
        start: Number = 0,
        end: Number | None = None,
    ) -> Self:
        rate = None if fps is None else parse_rate("fps", fps)
        stop = None if end is None else parse_time("end", end)
        return cls(factor, rate, parse_number("slow", slow), parse_time("start", start), stop)

    def __post_init__(self) -> None:
        if self.factor is not None:
            check_factor(self.factor)
            if self.fps:
                raise InputError("specify factor or fps, not both")
        if not 1 <= self.slow <= MAX_FACTOR:
            raise InputError(f"slow must be in [1, {MAX_FACTOR}], not {float(self.slow):g}")
        if self.end is not None and self.end <= self.start:
            raise InputError("end must come after start")

    def resolve_rate(self, source_rate: Fraction, is_constant_rate: bool) -> Self:
        """Returns a copy with `factor` or `fps` set; always `fps` if `is_constant_rate`."""
        if self.fps and self.fps * self.slow > MAX_FACTOR * source_rate:
            raise InputError(
                f"fps must be at most {MAX_FACTOR} times the input's {source_rate / self.slow}"
            )
        if self.fps:
            return self
        factor = self.factor or (2 if self.slow == 1 else self.slow)
        if is_constant_rate or factor != int(factor):
            return dataclasses.replace(self, factor=None, fps=factor * source_rate / self.slow)
        return dataclasses.replace(self, factor=int(factor))

    def compute_output_rate(self, source_rate: Fraction) -> Fraction:
        return self.fps or (self.factor or 1) * source_rate / self.slow

    def compute_time_base(self, source_ticks_per_second: int, source_rate: Fraction) -> Fraction:
        """A time base that divides every output timestamp, up to `MAX_TICKS_PER_SECOND`."""
        ticks = (self.factor or 1) * math.lcm(source_ticks_per_second, source_rate.numerator)
        ticks = self.fps.numerator if self.fps else ticks * self.slow.denominator
        # Much finer than a frame, since the first one need not be at zero.
        return Fraction(1, min(ticks * math.ceil(30_000 / ticks), MAX_TICKS_PER_SECOND))

    def to_output_time(self, time: Fraction) -> Fraction:
        return (time - self.start) * self.slow

    def includes_time(self, time: Fraction) -> bool:
        """If `start` is 0, negative times such as an encoder's priming are included."""
        return (time >= self.start or not self.start) and (self.end is None or time < self.end)

    def list_frame_timings(self, span: Span, origin: Fraction) -> list[FrameTiming]:
        """The output frames in a span. At a constant rate, the frame grid starts at `origin`."""
        length = span.end - span.start
        if self.fps:
            step = 1 / (self.fps * self.slow)
            first, end = (math.ceil((time - origin - TOLERANCE) / step) for time in span[2:])
            times = [origin + index * step for index in range(first, end)]
        else:
            step = length / (self.factor or 1)
            times = [span.start + index * step for index in range(self.factor or 1)]
        tolerance = TOLERANCE if self.fps else 0
        return [
            FrameTiming(
                (time - span.start) / length if time - span.start > tolerance else Fraction(0),
                self.to_output_time(time),
                step * self.slow,
            )
            for time in times
            if self.includes_time(time)
        ]
