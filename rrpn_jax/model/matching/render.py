"""Full-resolution synthesis: equation 1 with a per-pixel static mask, and the refiner."""

import flax.linen as nn
import jax.numpy as jnp

from rrpn_jax.model.features.difference import compute_difference_gate, compute_motion_gate
from rrpn_jax.model.features.flow import compress_range, compute_refiner_features
from rrpn_jax.model.features.lucas_kanade import compute_luma
from rrpn_jax.model.features.sharpen import compute_sharpening_gain, sharpen_frame
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, State, Time, compute_occlusion_mask, warp_both
from rrpn_jax.model.unet import UNet
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import depth_to_space, get_size, space_to_depth

# The sum over channels of |last - first| at which a pixel's static score is 1/2.
STATIC_THRESHOLD = 0.06
# The scale of the refiner's unconstrained residual, for intensities in [0, 1].
RESIDUAL_SCALE = 0.03


def render_frame(first: Frames, last: Frames, t: Time, state: State) -> Frames:
    """Blends the warped frames, and compensates for the blur of bilinear sampling.

    Overlays and borders have edges finer than the flow's resolution, so each pixel gets a static
    score. Hidden channel 1 gates a crossfade of static pixels, and hidden channel 2 moves the
    blend weight away from the frame in which the flow samples a static pixel.
    """
    red, green, blue = jnp.split(jnp.abs(last - first), 3, axis=-1)
    static = materialise(1 / (1 + ((red + green + blue) / STATIC_THRESHOLD) ** 2))
    # The score is warped as a fourth channel, since one gather is faster than two.
    sources = [materialise(jnp.concatenate([frames, static], axis=-1)) for frames in (first, last)]
    from_first, from_last = map(materialise, warp_both(sources[0], sources[1], state))
    static_bias = 8 * state.hidden[..., 2:] * (from_last[..., 3:] - from_first[..., 3:])
    state = state._replace(mask_logit=state.mask_logit + static_bias)
    mask = materialise(compute_occlusion_mask(state, t))
    frame = mask * from_first[..., :3] + (1 - mask) * from_last[..., :3]
    frame = sharpen_frame(frame, compute_sharpening_gain(t, state))
    static_weight = materialise(static * nn.sigmoid(8 * state.hidden[..., 1:2] - 3))
    return frame + static_weight * ((1 - t) * first + t * last - frame)


class Refiner(nn.Module):
    """Corrects both flows and the mask at full resolution, renders, and adds a residual."""

    widths: tuple[int, ...]
    dtype: str

    @nn.compact
    def __call__(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        warped = [materialise(f) for f in warp_both(first, last, stop_training_gradient(state))]
        crossfade = (1 - t) * first + t * last
        differences = [
            warped[1] - warped[0],
            compute_luma(last - first),
            compute_luma(crossfade - (warped[0] + warped[1]) / 2),
        ]
        features = [
            2 * space_to_depth(warped[0] + warped[1] - 1),
            space_to_depth(compress_range(20 * jnp.concatenate(differences, axis=-1))),
            *compute_refiner_features(state, t),
        ]
        cells = UNet(self.widths, 4 * 10, self.dtype, name="unet")(features)
        # Zero at t = 0 and 1, and where both the flows and the frame difference are zero.
        gate = jnp.maximum(compute_difference_gate(first, last), compute_motion_gate(state))
        gate = materialise(4 * t * (1 - t) * gate)
        outputs = materialise(gate * depth_to_space(cells, get_size(first)))
        to_first, to_last, mask, gain, crossfade_weight, residual = jnp.split(
            outputs, (2, 4, 5, 6, 7), axis=-1
        )
        state = State(
            state.flow_to_first + to_first / 2,
            state.flow_to_last + to_last / 2,
            state.mask_logit + 2 * mask,
            state.hidden + gain * jnp.array([1.0, 0, 0]),
        )
        frame = render_frame(first, last, t, state)
        return frame + 0.5 * crossfade_weight * (crossfade - frame) + RESIDUAL_SCALE * residual
