"""A median filter made of minima and maxima, which fuse where a sort would not."""

import jax.numpy as jnp
from jaxtyping import Array

from rrpn_jax.ops.resample import Image, shift_image


def filter_median_3x3(image: Image) -> Image:
    """Each channel's median over 3x3 pixels, with the border repeated."""
    columns = [shift_image(image, [(dx, -1), (dx, 0), (dx, 1)]) for dx in (-1, 0, 1)]
    lows, middles, highs = zip(*(_sort_triple(*column) for column in columns), strict=True)
    candidates = _sort_triple(*lows)[2], _sort_triple(*middles)[1], _sort_triple(*highs)[0]
    return _sort_triple(*candidates)[1]


def _sort_triple(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    return jnp.minimum(low, c), jnp.clip(c, low, high), jnp.maximum(high, c)
