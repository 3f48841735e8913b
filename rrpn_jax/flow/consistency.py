"""Flow in both directions, and the occlusions that their disagreement shows."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from rrpn_jax.ops.warp import compute_in_bounds_mask, warp


class Flows[AnyArray: (np.ndarray, Array)](NamedTuple):
    """`forward` starts at the first frame's pixels and `backward` at the last's, as (dx, dy).

    `occluded_first` marks the first frame's pixels that the last does not show, and so on.
    """

    forward: AnyArray
    backward: AnyArray
    occluded_first: AnyArray
    occluded_last: AnyArray


@jax.jit
def detect_occlusions(
    there: Float[Array, "*n h w 2"], back: Float[Array, "*n h w 2"]
) -> Bool[Array, "*n h w"]:
    """The pixels that leave the frame, or that `back` does not return to where they started.

    The tolerance grows with the speed, as in Sundaram, Brox and Keutzer (2010).
    """
    shape = there.shape
    there, back = (flow.reshape(-1, *shape[-3:]) for flow in (there, back))
    back = warp(back, there)
    gap, speeds = ((there + back) ** 2).sum(axis=-1), (there**2 + back**2).sum(axis=-1)
    return ((gap > 0.01 * speeds + 0.5) | (compute_in_bounds_mask(there)[..., 0] == 0)).reshape(
        shape[:-1]
    )
