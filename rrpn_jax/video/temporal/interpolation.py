"""Generation of output frames: cut detection, overlay handling and device scheduling."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import numpy as np

from rrpn_jax.model.bisection import create_frame_sampler
from rrpn_jax.model.interpolator import Interpolator
from rrpn_jax.video.temporal import overlays
from rrpn_jax.video.temporal.cuts import GreyFrame, is_cut
from rrpn_jax.video.temporal.overlays import Mask, Plane
from rrpn_jax.video.temporal.timing import FrameTiming, Retiming, Span


class InputFrame(NamedTuple):
    """An input frame: decoded, as model input planes, and as 8-bit planes with luma first."""

    frame: Any
    planes: list[Plane]
    planes_8bit: Sequence[GreyFrame]


class OutputFrame(NamedTuple):
    """`planes` is None where the input frame is written unchanged."""

    timing: FrameTiming
    input_frame: InputFrame
    planes: list[Plane] | None


class _SpanAnalysis(NamedTuple):
    """A span, whether its first frame is repeated throughout, and its mask of static pixels."""

    span: Span[InputFrame]
    is_repeated: bool
    static_mask: Mask | None = None


def interpolate_spans(
    model: Interpolator,
    predict_planes: Callable[[Interpolator, Any, Any, np.float32], Any],
    spans: Iterable[Span[InputFrame]],
    retiming: Retiming,
    origin: Fraction | None = None,
    devices: Sequence[Any] | None = None,
) -> Iterator[OutputFrame]:
    """Yields output frames in order. Spans go round-robin to `devices` (default: accelerators)."""
    if devices is None:
        devices = jax.local_devices()[: 1 if jax.default_backend() == "cpu" else None]
    device_models = [(jax.device_put(model, device), device) for device in devices[1:]]
    replicas = itertools.cycle([(model, None), *device_models])
    pending: collections.deque[Callable[[], OutputFrame]] = collections.deque()
    # Each device computes a frame while the previous one is encoded and the next is decoded.
    max_pending = len(devices) * (1 + (retiming.factor == 2))

    for previous, analysis, following in _iter_with_neighbours(map(_analyze_span, spans)):
        span = analysis.span
        origin = span.start if origin is None else origin
        timings, overlay, sample_frame = retiming.list_frame_timings(span, origin), None, None
        if not analysis.is_repeated and any(timing.t for timing in timings):
            pair, overlay = _prepare_pair(analysis, [previous, following])
            replica, device = next(replicas)
            predict = functools.partial(predict_planes, replica)
            sample_frame = create_frame_sampler(model.level, predict, *jax.device_put(pair, device))
        for timing in timings:
            prediction = sample_frame(float(timing.t)) if sample_frame and timing.t else None
            pending.append(functools.partial(_fetch_output, timing, span, prediction, overlay))
            if len(pending) > max_pending:
                yield pending.popleft()()
    yield from (fetch() for fetch in pending)


def _prepare_pair(
    analysis: _SpanAnalysis, neighbours: list[_SpanAnalysis | None]
) -> tuple[list[list[Plane]], Mask | None]:
    """The planes of both input frames with the static overlay inpainted, and its mask."""
    first, last = analysis.span[:2]
    assert last is not None
    masks = [neighbour.static_mask for neighbour in neighbours if neighbour]
    overlay = overlays.find_overlay(
        first.planes_8bit[0], last.planes_8bit[0], analysis.static_mask, masks
    )
    pair = [first.planes, last.planes]
    if overlay is not None:
        pair = [[overlays.inpaint_overlay(plane, overlay) for plane in planes] for planes in pair]
    return pair, overlay


def _analyze_span(span: Span[InputFrame]) -> _SpanAnalysis:
    first, last = span[:2]
    if last is None or all(map(np.array_equal, first.planes, last.planes, strict=True)):
        return _SpanAnalysis(span, is_repeated=True)
    if is_cut(first.planes_8bit[0], last.planes_8bit[0]):
        return _SpanAnalysis(span, is_repeated=True)
    static_mask = overlays.find_static_pixels(first.planes_8bit, last.planes_8bit)
    return _SpanAnalysis(span, False, static_mask)


def _iter_with_neighbours(
    analyses: Iterable[_SpanAnalysis],
) -> Iterator[tuple[_SpanAnalysis | None, _SpanAnalysis, _SpanAnalysis | None]]:
    previous, analysis = None, None
    for following in itertools.chain(analyses, [None]):
        if analysis:
            yield previous, analysis, following
        previous, analysis = analysis, following


def _fetch_output(
    timing: FrameTiming, span: Span[InputFrame], prediction: Any, overlay: Mask | None
) -> OutputFrame:
    planes = jax.device_get(prediction)
    if planes and span.next_frame and overlay is not None:
        plane_triples = zip(planes, span.frame.planes, span.next_frame.planes, strict=True)
        t = float(timing.t)
        planes = [overlays.composite_overlay(*triple, t, overlay) for triple in plane_triples]
    return OutputFrame(timing, span.frame, planes)
