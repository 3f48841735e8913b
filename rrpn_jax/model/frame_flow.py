"""Optical flow from frame to frame, out of a pyramid whose flows start at time t."""

import jax.numpy as jnp

from rrpn_jax.flow.projection import splat_average
from rrpn_jax.model.level import Flow, Frames, Level
from rrpn_jax.model.pyramid import Variables, run_pyramid, upsample_output
from rrpn_jax.ops.resample import get_size
from rrpn_jax.ops.warp import warp


def compute_frame_flow(
    level: Level, variables: Variables, first: Frames, last: Frames, levels: int
) -> Flow:
    """Returns the forward flow from `first` to `last`, in pixels."""
    t = 0.0 if level.finds_flow_at_ends else 0.5
    finest = run_pyramid(level, variables, first, last, t, levels)[0].levels[-1]
    to_first, to_last, _ = upsample_output(finest, get_size(first))
    if not t:
        return to_last
    # Colliding vectors are weighted by photometric consistency, which resolves occlusions.
    mismatch = jnp.abs(warp(first, to_first) - warp(last, to_last)).mean(axis=-1, keepdims=True)
    return splat_average(to_last - to_first, to_first, 1 / (1 + (mismatch / 0.03) ** 2))
