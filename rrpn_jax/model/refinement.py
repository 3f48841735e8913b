"""The refinement network of the paper's section 3.3 and Figure 6."""

import functools

import flax.linen as nn
import jax.numpy as jnp

from rrpn_jax.model.level import Frames, State, Time, warp_both
from rrpn_jax.model.pretrained import NETWORKS, FirstLayers, gradient_edges
from rrpn_jax.model.residual_layer import state_features
from rrpn_jax.model.unet import Conv
from rrpn_jax.ops.resample import depth_to_space, get_size

BLOCKS = 3
# Blended frames are nearly right, so the first updates must be small beside the intensities.
OUTPUT_SCALE = 0.1


class Refinement(nn.Module):
    """The correction to the blended frame. `context` and `edges` name their source, or are None."""

    width: int
    context: str | None
    edges: str | None
    dtype: str

    @nn.compact
    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        # One convolution over all inputs, summed part by part: at 4K, stacking them takes 5 GB.
        stem = functools.partial(Conv, self.width, self.dtype, stride=2)
        warped = [2 * frames - 1 for frames in warp_both(first, last, state)]
        features = stem(name="stem")(jnp.concatenate([*warped, state_features(state, t)], axis=-1))
        for part, source in (("context", self.context), ("edges", self.edges)):
            if source:
                extract = (
                    FirstLayers(source, self.dtype, name=part)
                    if source in NETWORKS
                    else gradient_edges
                )
                for side, maps in enumerate(warp_both(extract(first), extract(last), state)):
                    features += stem(use_bias=False, name=f"stem_{part}_{side}")(maps) / 4

        for block in range(BLOCKS):
            inner = Conv(self.width, self.dtype, name=f"block_{block}_in")(nn.relu(features))
            features += Conv(self.width, self.dtype, name=f"block_{block}_out")(nn.relu(inner))
        head = Conv(4 * 3, self.dtype, kernel_init=nn.initializers.zeros, name="head")
        return OUTPUT_SCALE * depth_to_space(head(features).astype(jnp.float32), get_size(first))
