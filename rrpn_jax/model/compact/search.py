"""The compact layer's search: a U-Net weights candidate motions for each cell."""

import flax.linen as nn
import jax.numpy as jnp

from rrpn_jax.model.features import costs
from rrpn_jax.model.features.flow import compute_time_weights, concatenate_mask_and_hidden
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, State, Time
from rrpn_jax.model.unet import UNet
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import downsample_2x, get_size, upsample_2x


class Search(nn.Module):
    """Mixes a cell's flows with its neighbours' flows, zero motion, and offsets of its own."""

    widths: tuple[int, ...]
    dtype: str

    @nn.compact
    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> State:
        flows = downsample_2x(jnp.concatenate(state[:2], axis=-1)) / 2
        neighbours = costs.stack_shifts(flows, ((0, 0), *costs.NEIGHBOUR_OFFSETS))
        candidates = jnp.concatenate([neighbours, jnp.zeros_like(flows)[None]])
        detached = materialise(stop_training_gradient(candidates))
        cost, gains, features = costs.compute_costs(
            downsample_2x(first), downsample_2x(last), t, detached
        )
        hidden = downsample_2x(concatenate_mask_and_hidden(state))
        unet = UNet(self.widths, gains.shape[-1] + 3, self.dtype, name="unet")
        logits = costs.compute_logits(unet([2 * gains, *features, hidden]), gains)
        current_weight, weights, offset_weights = costs.compute_weights(cost, *logits)

        offsets = 2 * jnp.tile(jnp.array(costs.SEARCH_OFFSETS, jnp.float32), 2)
        update = compute_time_weights(t) * jnp.matmul(offset_weights, offsets, precision="highest")
        candidate_total = weights.sum(-1, keepdims=True)
        update += (materialise(jnp.moveaxis(weights, -1, 0))[..., None] * candidates[1:]).sum(0)
        update -= candidate_total * flows
        total = current_weight + candidate_total + offset_weights.sum(-1, keepdims=True)
        update = upsample_2x(materialise(2 * update / total), get_size(first))
        return state._replace(
            flow_to_first=state.flow_to_first + update[..., :2],
            flow_to_last=state.flow_to_last + update[..., 2:],
        )
