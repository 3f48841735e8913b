"""Splats each frame's matches to time t, where they become candidates of the search.

At time t, the background's motion has as low a cost as a small object's, since the object is in
neither warped frame. Only a match that starts from the object's own pixels proposes its motion.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.features.costs import COST_FLOOR
from rrpn_jax.model.features.flow import CellFlows
from rrpn_jax.model.level import Flow, Frames, Time
from rrpn_jax.model.matching.geometry import CORNER_OFFSETS, compute_l1_norm, make_grid
from rrpn_jax.model.matching.matcher import Matches
from rrpn_jax.ops.resample import get_size
from rrpn_jax.ops.warp import warp

Score = Float[Array, "n y x 1"]


class Proposal(NamedTuple):
    """One frame's matches. `source_features` are at that frame's cells, and the rest at time t."""

    motion: Flow
    score: Score
    features: Float[Array, "n y x 4"]
    source_features: Float[Array, "n y x 3"]


def project_matches(
    matches: Matches | None, first: Frames, last: Frames, t: Time, current: Flow
) -> list[Proposal]:
    """A proposal from each frame. Cells that no match reaches propose the `current` motion."""
    if matches is None:
        return [Proposal(current, *(jnp.zeros((*current.shape[:3], c)) for c in (1, 4, 3)))] * 2

    def project(side: int, source: Frames, target: Frames, sign: int, time: Time) -> Proposal:
        motion, confidence = matches.motion[side], matches.confidence[side]
        baseline = warp(current, time * current)
        baseline_cost, cost = (
            jnp.log(jnp.abs(source - warp(target, sign * one)).mean(-1, keepdims=True) + COST_FLOOR)
            for one in (baseline, motion)
        )
        # A match that differs from the current motion has priority: that is a candidate already.
        distance, gain = compute_l1_norm(motion - baseline), baseline_cost - cost
        novelty = confidence * distance / (distance + 1)
        score = 0.95 * novelty * jax.nn.sigmoid(2 * gain) + 0.05 * confidence
        values = jnp.concatenate([motion, 2 * confidence, gain, baseline_cost + 4], axis=-1)
        values, score = splat_max(values, score, time * motion)
        reached = score > 0
        features = [3 * jnp.sqrt(jnp.where(reached, score, 1)), values[..., 2:]]
        return Proposal(
            jnp.where(reached, values[..., :2], current),
            score,
            reached * jnp.concatenate(features, axis=-1),
            (confidence > 0) * jnp.concatenate([3 * novelty, gain, baseline_cost + 4], axis=-1),
        )

    return [project(0, first, last, 1, t), project(1, last, first, -1, t - 1)]


def warp_source_features(proposals: list[Proposal], flows: CellFlows) -> list[Array]:
    """Shows whether the cells that `flows` sample are better explained by another motion."""
    pairs = zip(proposals, jnp.split(flows, 2, axis=-1), strict=True)
    return [warp(proposal.source_features, flow) for proposal, flow in pairs]


def splat_max(
    values: Float[Array, "n y x c"], score: Score, shift: Flow
) -> tuple[Float[Array, "n y x c"], Score]:
    """Forward-warps `values` by `shift`. The highest `score`, at most 1, wins a collision."""
    height, width = get_size(score)
    count = height * width
    target = (make_grid((height, width)) + shift).reshape(-1, count, 1, 2)
    corners = jnp.floor(target) + jnp.array(CORNER_OFFSETS, jnp.float32)
    weight = jnp.sqrt((1 - jnp.abs(target - corners)).prod(-1) + 1e-12)
    weighted = score.reshape(-1, count, 1) * weight
    x, y = jnp.unstack(corners.astype(jnp.int32), axis=-1)
    indices = jnp.where((x >= 0) & (x < width) & (y >= 0) & (y < height), y * width + x, count)
    # The score is in the high 15 bits and the source in the low 17, so one scatter-max suffices.
    keys = (2**13 * weighted).astype(jnp.int32) << 17 | jnp.arange(4 * count).reshape(count, 4)
    winners = jax.vmap(
        lambda index, key: jnp.zeros(count, jnp.int32).at[index].max(key, mode="drop")
    )(indices, keys)
    sources = winners & (2**17 - 1)
    splatted = jnp.take_along_axis(jax.lax.collapse(values, 1, 3), sources[..., None] >> 2, axis=1)
    max_score = jnp.take_along_axis(jax.lax.collapse(weighted, 1, 3), sources, axis=1)
    return splatted.reshape(values.shape), (max_score * (winners >> 17 > 0)).reshape(score.shape)
