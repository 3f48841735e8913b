"""Compensation for the blur of bilinear sampling. It is zero for integer flows."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Flow, Frames, State, Time, compute_occlusion_mask
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import AXIAL_OFFSETS, shift_image


def compute_sharpening_gain(t: Time, state: State) -> Float[Array, "n h w 2"]:
    """The gain in x and y, which hidden channel 0 scales.

    Sampling at a fraction f between two pixels blurs with variance f (1 - f). Subtracting half of
    that times the second derivative approximates cubic sampling, at a fraction of its cost.
    """

    def compute_variance(flow: Flow) -> Flow:
        fraction = stop_training_gradient(flow - jnp.floor(flow))
        return fraction * (1 - fraction)

    mask = materialise(compute_occlusion_mask(state, t))
    first_variance, last_variance = map(compute_variance, state[:2])
    return (mask * first_variance + (1 - mask) * last_variance) * (1 + state.hidden[..., :1]) / 2


def sharpen_frame(frame: Frames, gain: Float[Array, "n h w 2"]) -> Frames:
    """Subtracts the second derivatives in x and y, times `gain`."""
    gain_x, gain_y = jnp.split(materialise(gain), 2, axis=-1)
    frame, right, left, below, above = shift_image(frame, ((0, 0), *AXIAL_OFFSETS))
    return frame - gain_x * (right + left - 2 * frame) - gain_y * (below + above - 2 * frame)
