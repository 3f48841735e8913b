"""Matching costs of candidate motions. A Lucas-Kanade step cannot replace a wrong motion."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.features.flow import (
    compress_range,
    compute_border_overshoot,
    compute_flow_features,
)
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, Time
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import AXIAL_OFFSETS, Image, blur_3x3, get_size, shift_image
from rrpn_jax.ops.warp import warp

# The cells, as (dx, dy), whose flows are candidates.
NEIGHBOUR_OFFSETS = (
    *((2 * dx, 2 * dy) for dx, dy in AXIAL_OFFSETS),
    *((dx, dy) for dx in (-4, 4) for dy in (-4, 4)),
    *((9 * dx, 9 * dy) for dx, dy in AXIAL_OFFSETS),
)
# Half of each candidate change of the current motion, in cells.
SEARCH_OFFSETS = tuple((dx, dy) for dx in range(-2, 3) for dy in range(-2, 3) if dx or dy)
# Mean differences below about one 8-bit step are noise.
COST_FLOOR = 0.004
# At initialisation, a logit is GAIN_SCALE times the candidate's log cost ratio, minus its bias.
GAIN_SCALE, CANDIDATE_BIAS, OFFSET_BIAS = 4, 6, 8

Logits = Float[Array, "n y x _"]


def compute_costs(
    first: Frames, last: Frames, t: Time, candidates: Float[Array, "k n y x 4"]
) -> tuple[Float[Array, "n y x 1"], Logits, list[Array]]:
    """The cost of `candidates[0]`, the log of its ratio to each other cost, and network inputs.

    `candidates[0]` holds the current flows. The ratios of `SEARCH_OFFSETS` follow the candidates'.
    """
    warp_by_each = jax.vmap(warp, in_axes=(None, 0))
    firsts = materialise(warp_by_each(first, candidates[..., :2]))
    lasts = materialise(warp_by_each(last, candidates[..., 2:]))
    flows, from_first, from_last = candidates[0], firsts[0], lasts[0]
    shifted_firsts = stack_shifts(from_first, [(-dx, -dy) for dx, dy in SEARCH_OFFSETS])
    distances = [
        _compute_l1_distances(firsts, lasts),
        _compute_l1_distances(shifted_firsts, stack_shifts(from_last, SEARCH_OFFSETS)),
    ]
    costs = blur_3x3(materialise(jnp.concatenate(distances, axis=-1))) / 3
    log_costs = materialise(jnp.log(costs + COST_FLOOR))
    features = [
        log_costs[..., :1] + 4,
        2 * (from_first + from_last - 1),
        compress_range(20 * (from_last - from_first)),
        jnp.log1p(_compute_l1_distances(candidates[1:], flows[None])),
        compute_border_overshoot(flows),
        *compute_flow_features(flows, shift_image(flows, AXIAL_OFFSETS), t),
    ]
    return costs[..., :1], materialise(log_costs[..., :1] - log_costs[..., 1:]), features


def compute_logits(outputs: Logits, gains: Logits) -> tuple[Logits, Logits]:
    """The logits of the candidates and of `SEARCH_OFFSETS`. The current flows have logit 0."""
    scale, candidate_bias, offset_bias, biases = jnp.split(materialise(outputs), (1, 2, 3), axis=-1)
    logits = (GAIN_SCALE + 2 * scale) * gains + 2 * biases
    return (
        logits[..., : -len(SEARCH_OFFSETS)] + 4 * candidate_bias - CANDIDATE_BIAS,
        logits[..., -len(SEARCH_OFFSETS) :] + 4 * offset_bias - OFFSET_BIAS,
    )


def compute_weights(
    cost: Float[Array, "n y x 1"], candidate_logits: Logits, offset_logits: Logits
) -> tuple[Logits, Logits, Logits]:
    """Unnormalised softmax weights of the current flows, the candidates and the offsets."""
    logits = jnp.zeros_like(cost), candidate_logits, offset_logits
    peak = stop_training_gradient(jnp.concatenate(logits, axis=-1)).max(-1, keepdims=True)
    current, candidates, offsets = (
        materialise(jnp.exp(jnp.maximum(part - materialise(peak), -30))) for part in logits
    )
    # Offsets have no weight at zero cost, so a static scene stays exact.
    return current, candidates, offsets * (cost / (cost + COST_FLOOR))


def stack_shifts(image: Image, offsets: Sequence[tuple[int, int]]) -> Float[Array, "k n y x c"]:
    """`shift_image` as one gather, which compiles far faster than a slice for each offset."""
    height, width = get_size(image)
    dx, dy = jnp.array(offsets).T[..., None, None]
    rows = (jnp.arange(height)[:, None] + dy).clip(0, height - 1)
    indices = rows * width + (jnp.arange(width) + dx).clip(0, width - 1)
    pixels = jax.lax.collapse(materialise(image), 1, 3)
    return materialise(jnp.moveaxis(jnp.take(pixels, indices, axis=1, mode="clip"), 1, 0))


def _compute_l1_distances(
    one: Float[Array, "k n y x c"], other: Float[Array, "#k n y x c"]
) -> Float[Array, "n y x k"]:
    # A reduction over so short an axis would not fuse.
    distances = sum(jnp.unstack(jnp.abs(one - other), axis=-1), jnp.float32(0))
    return jnp.moveaxis(materialise(distances), 0, -1)
