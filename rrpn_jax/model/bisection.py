"""Recursive bisection, for models that support only t = 0.5."""

import functools
from collections.abc import Callable

import numpy as np

from rrpn_jax.errors import InputError
from rrpn_jax.limits import MAX_FACTOR
from rrpn_jax.model.level import Level


def create_frame_sampler[Frame](
    level: Level,
    interpolate: Callable[[Frame, Frame, np.float32], Frame],
    first: Frame,
    last: Frame,
) -> Callable[[float], Frame]:
    """Returns a function from t to its frame, computed directly or by recursive bisection."""
    if level.any_time:
        return lambda t: interpolate(first, last, np.float32(t))
    cache = {0: first, MAX_FACTOR: last}
    return functools.partial(
        _bisect_to_time, lambda a, b: interpolate(a, b, np.float32(0.5)), cache
    )


def _bisect_to_time[Frame](
    interpolate_midpoint: Callable[[Frame, Frame], Frame], cache: dict[int, Frame], t: float
) -> Frame:
    target_tick = t * MAX_FACTOR
    if target_tick != int(target_tick):
        raise InputError(
            f"this model knows only t = 0.5, and halving cannot reach t = {float(t):.4g}; "
            f"use a factor of 2, 4, ... {MAX_FACTOR}, or a model for any time, such as fast"
        )
    low, high, path = 0, MAX_FACTOR, {0, MAX_FACTOR}
    while target_tick not in (low, high):
        centre = (low + high) // 2
        if centre not in cache:
            cache[centre] = interpolate_midpoint(cache[low], cache[high])
        path.add(centre)
        low, high = (low, centre) if target_tick < centre else (centre, high)
    # Times are increasing, so only this tick's ancestors and later frames stay cached.
    for stale_tick in [tick for tick in cache if tick < target_tick and tick not in path]:
        del cache[stale_tick]
    return cache[int(target_tick)]
