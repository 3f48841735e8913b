"""The search: a U-Net selects each cell's motion among local and global candidates."""

from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.features import costs
from rrpn_jax.model.features.flow import compute_time_weights, concatenate_mask_and_hidden
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Flow, Frames, State, Time
from rrpn_jax.model.matching.geometry import compute_l1_norm
from rrpn_jax.model.matching.phase_correlation import PEAK_COUNT, Translations
from rrpn_jax.model.matching.projection import Proposal, warp_source_features
from rrpn_jax.model.unet import UNet
from rrpn_jax.ops.fusion import materialise

Motions = Float[Array, "k n y x 2"]


class Selection(NamedTuple):
    """The selected motion, and every candidate with its logit. Candidate 0 is the current one."""

    motion: Flow
    candidates: Motions
    logits: Float[Array, "n y x k"]


class Search(nn.Module):
    """The candidates are neighbours' motions, zero, two matches, translations and offsets."""

    widths: tuple[int, ...]
    dtype: str

    @nn.compact
    def __call__(
        self,
        first: Frames,
        last: Frames,
        t: Time,
        state: State,
        proposals: list[Proposal],
        translations: Translations,
    ) -> Selection:
        """All arguments have one pixel per cell."""
        motion = state.flow_to_last - state.flow_to_first
        uniform = jnp.moveaxis(translations.motion, 1, 0)[:, :, None, None] + jnp.zeros_like(motion)
        proposed = jnp.stack([jnp.zeros_like(motion), *(proposal.motion for proposal in proposals)])
        neighbours = costs.stack_shifts(motion, ((0, 0), *costs.NEIGHBOUR_OFFSETS))
        candidates = materialise(jnp.concatenate([neighbours, proposed, uniform]))
        flows = compute_time_weights(t) * jnp.tile(stop_training_gradient(candidates), 2)
        cost, gains, cost_features = costs.compute_costs(first, last, t, flows)

        score = translations.score
        peaks = jnp.concatenate(
            [2 * jnp.sqrt(score + 1e-12), score[:, 1:] / (score[:, :1] + 1e-6)], -1
        )
        features = [
            2 * gains,
            *cost_features,
            concatenate_mask_and_hidden(state),
            *(proposal.features for proposal in proposals),
            *warp_source_features(proposals, flows[0]),
            jnp.broadcast_to(peaks[:, None, None], (*motion.shape[:3], peaks.shape[-1])),
        ]
        unet = UNet(self.widths, gains.shape[-1] + 3, self.dtype, name="unet")
        logits, offset_logits = costs.compute_logits(unet(features), gains)
        # The cost cannot select a match, so the match's own score is added to its logit.
        match_scores = jnp.concatenate([proposal.score for proposal in proposals], axis=-1)
        padding = [(0, 0)] * 3 + [(len(costs.NEIGHBOUR_OFFSETS) + 1, PEAK_COUNT)]
        match_prior = self.param("match_prior", nn.initializers.ones, ())
        logits += 20 * match_prior * jnp.pad(match_scores, padding)
        current_weight, weights, offset_weights = costs.compute_weights(cost, logits, offset_logits)

        # The current motion and its offsets are averaged into one candidate.
        offsets = 2 * jnp.array(costs.SEARCH_OFFSETS, jnp.float32)
        local_weight = current_weight + offset_weights.sum(-1, keepdims=True) + 1e-12
        local = motion + jnp.matmul(offset_weights, offsets, precision="highest") / local_weight
        weights = jnp.moveaxis(jnp.concatenate([local_weight, weights], axis=-1), -1, 0)
        selected = select_mode(candidates.at[0].set(local), materialise(weights)[..., None])
        return Selection(
            selected,
            stop_training_gradient(
                jnp.concatenate([candidates, motion + offsets[:, None, None, None]])
            ),
            jnp.concatenate([jnp.zeros_like(cost), logits, offset_logits], axis=-1),
        )


def select_mode(candidates: Motions, weights: Float[Array, "k n y x 1"]) -> Flow:
    """One mean-shift step from the weighted mean, which would lie between two distinct motions.

    For two distant clusters, the step raises the ratio of their weights to the third power.
    """
    mean = materialise((weights * candidates).sum(0) / weights.sum(0))
    weights /= 1 + compute_l1_norm(stop_training_gradient(candidates - mean)) ** 2
    return (weights * candidates).sum(0) / weights.sum(0)
