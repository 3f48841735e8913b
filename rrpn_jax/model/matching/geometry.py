"""Coordinates, norms and pyramid sizes that the matching model's parts share."""

import itertools

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.ops.resample import Size

# The four cells around a sub-cell position, as (dx, dy) from its floor.
CORNER_OFFSETS = ((0, 0), (1, 0), (0, 1), (1, 1))


def make_grid(size: Size) -> Float[Array, "h w 2"]:
    """Each pixel's (x, y)."""
    return jnp.stack(jnp.indices(size, jnp.float32)[::-1], axis=-1)


def compute_l1_norm(motion: Float[Array, "*n 2"]) -> Float[Array, "*n 1"]:
    return jnp.abs(motion[..., :1]) + jnp.abs(motion[..., 1:])


def count_halvings(size: Size, max_pixels: int, minimum: int) -> int:
    """The fewest halvings, at least `minimum`, that reduce `size` to at most `max_pixels`."""
    return next(
        count
        for count in itertools.count(minimum)
        if -(-size[0] // 2**count) * -(-size[1] // 2**count) <= max_pixels
    )
