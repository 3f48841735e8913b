"""Forward warping (splatting) of a field along a flow."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.ops.resample import Image, add_wide_blurs
from rrpn_jax.ops.warp import compute_in_bounds_mask, warp


def splat_average(
    values: Image, flow: Float[Array, "n h w 2"], weight: Float[Array, "n h w 1"]
) -> Image:
    """Splats each pixel's `values` along `flow`.

    Where several land they are averaged by `weight`, and where none does the nearest fill in.
    """
    weight = weight * (compute_in_bounds_mask(flow) + 1e-6)
    weighed = jnp.concatenate([values * weight, weight], axis=-1)
    # Scattering along a flow is the transpose of gathering along it.
    [landed] = jax.vjp(lambda image: warp(image, flow), weighed)[1](weighed)
    filled = add_wide_blurs(landed, tail=0.02)
    return filled[..., :-1] / jnp.maximum(filled[..., -1:], 1e-30)
