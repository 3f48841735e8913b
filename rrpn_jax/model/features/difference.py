"""Gates that make equal input frames give exactly that frame."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.features.lucas_kanade import compute_luma
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, State
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import blur_3x3, downsample_2x, get_size, upsample_2x

# The mean squared difference below which frames count as equal: a third of an 8-bit step.
DIFFERENCE_FLOOR = 2e-6


def compute_difference_gate(first: Frames, last: Frames) -> Float[Array, "n h w 1"]:
    """Near 1 where the frames differ within a few pixels, and 0 where they are equal."""
    squared = blur_3x3(downsample_2x(compute_luma((last - first) ** 2)))
    squared = upsample_2x(squared, get_size(first))
    return materialise(squared / (squared + DIFFERENCE_FLOOR))


def compute_motion_gate(state: State) -> Float[Array, "n h w 1"]:
    """Near 1 where both flows exceed a tenth of a pixel, and 0 where either is zero."""
    flows = stop_training_gradient(state[:2])
    squared = jnp.minimum(*(flow[..., :1] ** 2 + flow[..., 1:] ** 2 for flow in flows))
    return squared / (squared + 0.01)
