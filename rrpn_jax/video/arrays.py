"""Interpolation of a stream of frames given as arrays."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rrpn_jax.errors import InputError
from rrpn_jax.model.interpolator import Interpolator, check_arguments, compute_frame, load
from rrpn_jax.ops.dtypes import to_supported_dtype
from rrpn_jax.video.temporal.interpolation import InputFrame, interpolate_spans
from rrpn_jax.video.temporal.timing import Retiming, Span


def interpolate_frames(
    frames: Iterable[np.ndarray],
    factor: int = 2,
    *,
    model: Interpolator | str | Path = "fast",
    levels: int | None = None,
) -> Iterator[np.ndarray]:
    """Yields `factor` frames for each RGB frame (H, W, 3), with bounded lookahead."""
    retiming = Retiming(factor)
    model = model if isinstance(model, Interpolator) else load(model)
    predict = functools.partial(_predict_planes, levels)
    outputs = interpolate_spans(model, predict, _iter_spans(frames, levels), retiming)
    return (
        np.array((output.planes or output.input_frame.planes)[0], output.input_frame.frame.dtype)
        for output in outputs
    )


def _predict_planes(
    levels: int | None, model: Interpolator, first: Any, last: Any, t: np.float32
) -> Any:
    return [compute_frame(model, first[0], last[0], t, levels=levels)]


def _iter_spans(frames: Iterable[np.ndarray], levels: int | None) -> Iterator[Span[InputFrame]]:
    input_frames = itertools.chain((_create_input_frame(frame, levels) for frame in frames), [None])
    for index, (first, last) in enumerate(itertools.pairwise(input_frames)):
        assert first is not None
        if last:
            check_arguments(first.frame, last.frame, levels)
        yield Span(first, last, Fraction(index), Fraction(index + 1))


def _create_input_frame(frame: np.ndarray, levels: int | None) -> InputFrame:
    # Copy, since the caller may reuse the buffer.
    frame = np.array(frame)
    check_arguments(frame, frame, levels)
    if frame.ndim != 3:
        raise InputError(f"each frame must be (H, W, 3), not {frame.shape}")
    peak = np.iinfo(frame.dtype).max if frame.dtype.kind == "u" else 1
    red, green, blue = cv2.split(cv2.convertScaleAbs(frame.astype(np.float32), alpha=255 / peak))
    return InputFrame(frame, [to_supported_dtype(frame)], [green, blue, red])
