"""The paper's equations 5-9, on intensities in [-1, 1].

Equations 5 and 6 are written as sums over pixels but called MAE, while equation 7 averages. Here
all three average. As sums they would outweigh the smoothness by the number of pixels.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.level import Frames
from rrpn_jax.model.pyramid import Result
from rrpn_jax.ops.resample import downsample_2x, get_size

Loss = Float[Array, ""]


def reconstruction(frame: Frames, target: Frames) -> Loss:
    """Equations 6 and 9, and one level's term of equation 5. The frames come in [0, 1]."""
    return 2 * jnp.abs(target - frame).mean()


def smoothness(flows: Float[Array, "n h w 4"], target: Frames) -> Loss:
    """One level's term of equation 7."""

    def compute_gradient(image: Array, axis: int) -> Float[Array, "n y x"]:
        return jnp.abs(jnp.diff(image, axis=axis)).mean(axis=-1)

    along_y, along_x = (
        compute_gradient(flows, axis) * jnp.exp(-compute_gradient(2 * target, axis))
        for axis in (1, 2)
    )
    return along_x.mean() + along_y.mean()


def rrl_loss(result: Result, target: Frames, smoothness_weight: float) -> Loss:
    """Equation 8: equations 5 and 7, each summed over the levels."""
    loss = jnp.zeros(())
    for level in reversed(result.levels):
        while get_size(target) != get_size(level.frame):
            target = downsample_2x(target)
        flows = jnp.concatenate([level.flow_to_first, level.flow_to_last], axis=-1)
        loss += reconstruction(level.frame, target) + smoothness_weight * smoothness(flows, target)
    return loss
