"""Two losses from unsupervised optical flow, which any config can add to its own."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.features.lucas_kanade import compute_luma
from rrpn_jax.model.level import Frames
from rrpn_jax.model.pyramid import LevelOutput
from rrpn_jax.ops.resample import shift_image

Loss = Float[Array, ""]

# Half of a 7x7 window. The other half compares the same pairs of pixels again.
_OFFSETS = [(dx, dy) for dx in range(4) for dy in range(-3, 4) if (dx, dy) > (0, 0)]


def census_loss(frame: Frames, target: Frames) -> Loss:
    """The mean distance between the census transforms, in [0, 1].

    This is the soft ternary census of Meister, Hur and Roth (2018). An offset of brightness does
    not change it, and a gain barely does.
    """

    def compute_census(frames: Frames) -> list[Array]:
        centre, *others = shift_image(255 * compute_luma(frames), [(0, 0), *_OFFSETS])
        differences = (other - centre for other in others)
        return [delta * jax.lax.rsqrt(0.81 + delta**2) for delta in differences]

    errors = (
        (predicted - true) ** 2
        for predicted, true in zip(compute_census(frame), compute_census(target), strict=True)
    )
    return jnp.mean(sum(error / (0.1 + error) for error in errors)) / len(_OFFSETS)


def consistency_loss(forward: LevelOutput, backward: LevelOutput) -> Loss:
    """The forward-backward error of the motion, in a level's pixels.

    Both estimates start at the pixels of time t, so they compare with no warp and no occlusion.
    """
    motion, reverse = (level.flow_to_last - level.flow_to_first for level in (forward, backward))
    return (jnp.sqrt(((motion + reverse) ** 2).sum(axis=-1) + 1e-4) - 1e-2).mean()
