"""A level function from outside the package: two convolutions that correct one straight motion."""

import flax.linen as nn
import jax.numpy as jnp

from rrpn_jax.model.level import Frames, Level, State, Time, warp_both
from rrpn_jax.model.registry import register
from rrpn_jax.model.unet import Conv


@register("tiny")
class TinyLevel(Level):
    width: int = 16

    @nn.compact
    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> State:
        one, other = warp_both(first, last, state)
        features = jnp.concatenate([one + other - 1, 8 * (other - one)], axis=-1)
        features = Conv(self.width, self.dtype, size=5)(features)
        training = self.is_mutable_collection("batch_stats")
        features = nn.BatchNorm(not training, momentum=0.9, axis_name=self.axis_name)(features)
        head = Conv(2, self.dtype, kernel_init=nn.initializers.zeros)
        motion = head(nn.gelu(features)).astype(jnp.float32)
        return state._replace(
            flow_to_first=state.flow_to_first - t * motion,
            flow_to_last=state.flow_to_last + (1 - t) * motion,
        )
