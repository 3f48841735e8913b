"""Training triplets sampled from video clips, weighted by motion."""

import itertools
import logging
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from rrpn_jax.data.motion import UNEVEN
from rrpn_jax.data.pans import Pan, crop_pan_window, draw_pan
from rrpn_jax.data.sampling import draw_middle_offset, filter_gaps
from rrpn_jax.errors import InputError
from rrpn_jax.image.files import crop_square
from rrpn_jax.video.input.reader import decode_video, to_rgb

log = logging.getLogger(__name__)

GRID = 12
# The probability of each gap between the first and last frame. Gaps above 2 allow t != 0.5.
GAP_WEIGHTS = {2: 0.6, 3: 0.1, 4: 0.16, 5: 0.04, 6: 0.06, 8: 0.04}
MAX_SHRINK = 3.0


class Clip(NamedTuple):
    """A file, and the mean change of luma (0-255) over a grid from each frame to the next."""

    path: Path
    change: Float[np.ndarray, "steps grid grid"]


class TripletSample(NamedTuple):
    """One triplet's frame indices and crop, and its slot in the pool."""

    slot: int
    frames: tuple[int, int, int]
    centre: tuple[float, float]
    shrink: float
    pan: Pan


def survey_clips(videos: Sequence[Path]) -> list[Clip]:
    """Measures the change in every video, and keeps those with a usable triplet."""
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        clips = [
            clip for clip in threads.map(_measure_change, videos) if _compute_weights(clip, 2).any()
        ]
    if not clips:
        raise InputError("data.clips: no video there has three frames of steady motion")
    return clips


def sample_triplets(
    clips: list[Clip],
    count: int,
    size: int,
    rng: np.random.Generator,
    *,
    slots: Sequence[int] | None = None,
    any_time: bool = True,
    pan_share: float = 0.0,
    cancelled: threading.Event | None = None,
) -> tuple[UInt8[np.ndarray, "slots 3 size size 3"], Float[np.ndarray, " slots"]]:
    """Random crops of a first, middle and last frame, and each middle frame's time.

    All `count` are drawn, and only `slots` are decoded, so that hosts can shard the pool.
    """
    rows = {slot: row for row, slot in enumerate(range(count) if slots is None else slots)}
    triplets = np.empty((len(rows), 3, size, size, 3), np.uint8)
    times = np.empty(len(rows), np.float32)
    # The square root stops a long or high-motion clip from dominating the pool.
    clip_weights = np.sqrt([_compute_weights(clip, 2).sum(dtype=float) for clip in clips])
    clip_indices = rng.choice(len(clips), count, p=clip_weights / clip_weights.sum())

    def extract_crops(clip_index: int, rng: np.random.Generator) -> None:
        requests: dict[int, list[tuple[TripletSample, int]]] = {}
        own_slots = np.flatnonzero(clip_indices == clip_index)
        for pick in _draw_samples(clips[clip_index], own_slots, any_time, pan_share, rng):
            if pick.slot in rows:
                first, middle, last = pick.frames
                times[rows[pick.slot]] = (middle - first) / (last - first)
                for position, index in enumerate(pick.frames):
                    requests.setdefault(index, []).append((pick, position))
        frames = itertools.islice(
            decode_video(clips[clip_index].path), max(requests, default=-1) + 1
        )
        for index, frame in enumerate(frames):
            if cancelled and cancelled.is_set():
                return
            if index in requests:
                image = to_rgb(frame)
                for pick, position in requests[index]:
                    start, _, end = pick.frames
                    window = crop_pan_window(
                        image, pick.shrink * pick.pan, index - start, end - start, size
                    )
                    crop = crop_square(window, pick.centre, pick.shrink, size)
                    triplets[rows[pick.slot], position] = crop

    used = np.unique(clip_indices)
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        list(threads.map(extract_crops, used, rng.spawn(len(used))))
    return triplets, times


def _measure_change(path: Path) -> Clip:
    side = 16 * GRID
    thumbnails = (
        frame.to_ndarray(width=side, height=side, format="gray") for frame in decode_video(path)
    )
    try:
        change = [
            cv2.resize(
                cv2.absdiff(*pair).astype(np.float32), (GRID, GRID), interpolation=cv2.INTER_AREA
            )
            for pair in itertools.pairwise(thumbnails)
        ]
    except InputError as error:
        log.warning("skipped %s", error)
        change = []
    return Clip(path, np.reshape(change, (-1, GRID, GRID)))


def _compute_weights(clip: Clip, gap: int) -> Float[np.ndarray, "starts grid grid"]:
    """The sampling weight of each start frame and grid cell, for triplets that span `gap`."""
    if len(clip.change) < gap:
        return np.zeros((0, GRID, GRID))
    windows = np.lib.stride_tricks.sliding_window_view(clip.change, gap, axis=0)
    steps = windows.mean(axis=(1, 2))
    steady = steps.max(axis=-1) < UNEVEN * steps.min(axis=-1)
    return np.minimum(windows.mean(axis=-1), 12) * steady[:, None, None]


def _draw_samples(
    clip: Clip, slots: np.ndarray, any_time: bool, pan_share: float, rng: np.random.Generator
) -> Iterator[TripletSample]:
    valid_gaps = [g for g in filter_gaps(GAP_WEIGHTS, any_time) if _compute_weights(clip, g).any()]
    gap_weights = [GAP_WEIGHTS[gap] for gap in valid_gaps]
    gaps = rng.choice(valid_gaps, len(slots), p=np.divide(gap_weights, sum(gap_weights)))
    for gap in valid_gaps:
        weights, gap_slots = _compute_weights(clip, gap).astype(float), slots[gaps == gap]
        indices = rng.choice(weights.size, len(gap_slots), p=weights.ravel() / weights.sum())
        coordinates = np.unravel_index(indices, weights.shape)
        for slot, start, row, column in zip(gap_slots, *coordinates, strict=True):
            yield TripletSample(
                slot=slot,
                frames=(start, start + draw_middle_offset(gap, any_time, rng), start + gap),
                centre=((row + rng.random()) / GRID, (column + rng.random()) / GRID),
                # 40% of crops are not downscaled, which preserves noise and compression artefacts.
                shrink=MAX_SHRINK ** max(0, rng.uniform(-2 / 3, 1)),
                pan=draw_pan(pan_share, rng),
            )
