"""The layer: upsamples the search's motion, and refines it per pixel."""

import flax.linen as nn
import jax.numpy as jnp

from rrpn_jax.model.features import update
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Flow, Frames, State, Time
from rrpn_jax.model.matching.geometry import compute_l1_norm
from rrpn_jax.model.matching.projection import Proposal, warp_source_features
from rrpn_jax.model.unet import UNet
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import Size, get_size, upsample_2x

# Neighbouring motions that differ by more than this many cells are not interpolated.
EDGE_THRESHOLD = 1.5


def upsample_motion(motion: Flow, cell_state: State, t: Time, size: Size) -> State:
    """The state at `size`. A slope limiter preserves motion boundaries and thin objects."""
    motion = materialise(motion)
    for axis in (2, 1):
        index = jnp.arange(size[axis - 1])
        near = jnp.take(motion, index >> 1, axis, mode="clip")
        slope = jnp.take(motion, (index >> 1) + 2 * (index & 1) - 1, axis, mode="clip") - near
        limiter = 1 + (compute_l1_norm(stop_training_gradient(slope)) / EDGE_THRESHOLD) ** 2
        motion = materialise(near + 0.25 * slope / limiter)
    others = (upsample_2x(field, size) for field in cell_state[2:])
    return State(-2 * t * motion, 2 * (1 - t) * motion, *others)


class Layer(nn.Module):
    widths: tuple[int, ...]
    dtype: str

    @nn.compact
    def __call__(
        self, first: Frames, last: Frames, t: Time, state: State, proposals: list[Proposal]
    ) -> State:
        alignment = update.measure_alignment(first, last, state)
        features = [
            *update.compute_alignment_features(alignment, t, state),
            *update.compute_static_features(alignment, first, last),
            *warp_source_features(proposals, stop_training_gradient(alignment.cell_flows) / 2),
        ]
        unet = UNet(self.widths, 4 * update.OUTPUT_COUNT, self.dtype, name="unet")
        outputs = update.split_pixels(unet(features))
        flows = update.update_flows(alignment, outputs, t, linear=True)
        return update.assemble_state(flows, outputs, state, get_size(first))
