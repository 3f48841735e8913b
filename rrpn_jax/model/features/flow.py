"""Network inputs that describe the flow. Constants bring each feature to about unit scale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import State, Time
from rrpn_jax.ops.resample import AXIAL_OFFSETS, downsample_2x, get_size, shift_image

# Both flows of each cell of 2x2 pixels: to the first frame, and to the last.
CellFlows = Float[Array, "n y x 4"]


def compress_range(values: Array) -> Array:
    """Linear for small values, and a signed square root for large ones."""
    return values * jax.lax.rsqrt(1 + jnp.abs(values))


def compute_time_weights(t: Time) -> Float[Array, "n 1 1 4"]:
    """Each flow as a multiple of the motion. Updates scaled by these keep t = 0 and 1 exact."""
    return jnp.concatenate([-t, -t, 1 - t, 1 - t], axis=-1)


def concatenate_mask_and_hidden(state: State) -> Float[Array, "n h w k+1"]:
    return jnp.concatenate([state.mask_logit / 2, state.hidden], axis=-1)


def compute_flow_features(
    flows: CellFlows, neighbours: list[CellFlows], t: Time
) -> list[Float[Array, "n y x 2"]]:
    """The motion's gradients in x and y, the flows' deviation from linear motion, and t."""
    motion, right, below = (f[..., 2:] - f[..., :2] for f in (flows, neighbours[0], neighbours[2]))
    deviation = (1 - t) * flows[..., :2] + t * flows[..., 2:]
    time = jnp.concatenate([4 * t - 2, 8 * t * (1 - t) - 1], axis=-1)
    gradients = [compress_range(2 * (other - motion)) for other in (right, below)]
    return [*gradients, compress_range(4 * deviation), jnp.broadcast_to(time, motion.shape)]


def compute_border_overshoot(flows: CellFlows) -> Float[Array, "n y x 2"]:
    """The distance, in cells, by which each flow points outside the frame."""
    height, width = get_size(flows)
    x = flows[..., 0::2] + jnp.arange(width, dtype=jnp.float32)[:, None]
    y = flows[..., 1::2] + jnp.arange(height, dtype=jnp.float32)[:, None, None]
    distance = jnp.maximum(jnp.maximum(-x, x + 1 - width), jnp.maximum(-y, y + 1 - height))
    return 2 * distance.clip(0, 1.5)


def compute_refiner_features(state: State, t: Time) -> list[Array]:
    """The mask, hidden channels, motion and flow features of a full-resolution state, per cell."""
    flows = downsample_2x(jnp.concatenate(stop_training_gradient(state[:2]), axis=-1))
    return [
        downsample_2x(concatenate_mask_and_hidden(state)),
        compress_range(flows[..., 2:] - flows[..., :2]) / 3,
        *compute_flow_features(flows, shift_image(flows, AXIAL_OFFSETS), t),
    ]
