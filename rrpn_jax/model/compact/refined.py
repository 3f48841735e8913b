"""The compact RRL, followed by a narrow U-Net at full resolution that weights corrections."""

from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.compact.level import CompactLevel
from rrpn_jax.model.features.difference import compute_difference_gate
from rrpn_jax.model.features.flow import compress_range, compute_refiner_features
from rrpn_jax.model.features.lucas_kanade import compute_luma
from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, State, Time, compute_occlusion_mask, warp_both
from rrpn_jax.model.unet import UNet
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import (
    AXIAL_OFFSETS,
    blur_3x3,
    depth_to_space,
    downsample_2x,
    get_size,
    shift_image,
    space_to_depth,
    upsample_2x,
)
from rrpn_jax.ops.warp import warp

# The radius of the blur along the motion, as a fraction of the motion.
MOTION_BLUR_RADIUS = 0.1
# The scale of the unconstrained residual, for intensities in [0, 1].
RESIDUAL_SCALE = 0.03


class RefinedLevel(CompactLevel):
    """The level function `refined`. `refiner_widths` are the second U-Net's channels."""

    refiner_widths: tuple[int, ...] = (32, 48, 64, 96)

    # One more level at 360p and 720p, whose coarsest would otherwise be 12 pixels high.
    smallest_side: ClassVar[int] = 6

    def setup(self) -> None:
        super().setup()
        self.refiner = Refiner(self.refiner_widths, self.dtype)

    def render(self, first: Frames, last: Frames, t: Time, state: State) -> Frames:
        frame = materialise(super().render(first, last, t, state))
        return frame + self.refiner(first, last, t, *stop_training_gradient((state, frame)))

    @nn.nowrap
    def is_refined(self) -> bool:
        return True

    @nn.nowrap
    def unrefined(self) -> CompactLevel:
        names = "widths", "search_widths", "straight", "stops_pixels", "dtype", "axis_name"
        return CompactLevel(**{name: getattr(self, name) for name in names})


class Refiner(nn.Module):
    """The correction to a frame. It is zero at t = 0 and 1, and where the inputs are equal."""

    widths: tuple[int, ...]
    dtype: str

    @nn.compact
    def __call__(self, first: Frames, last: Frames, t: Time, state: State, frame: Frames) -> Frames:
        warped = [materialise(one) for one in warp_both(first, last, state)]
        wide_blur = upsample_2x(blur_3x3(downsample_2x(frame)), get_size(frame))
        corrections = [
            materialise(wide_blur - frame),
            materialise((1 - t) * first + t * last - frame),
            *_compute_blend_derivatives(warped[0], warped[1], compute_occlusion_mask(state, t)),
            *_compute_blur_residuals(frame, state),
        ]
        lumas = [compute_luma(image) for image in (*corrections[:2], last - first)]
        differences = jnp.concatenate([warped[1] - warped[0], *lumas], axis=-1)
        features = [
            space_to_depth(4 * frame - 2),
            space_to_depth(compress_range(20 * differences)),
            *compute_refiner_features(state, t),
        ]
        cells = UNet(self.widths, 4 * (len(corrections) + 3), self.dtype, name="unet")(features)
        *gains, red, green, blue = jnp.unstack(depth_to_space(cells, get_size(frame)), axis=-1)

        # Per channel, so that a gain's gradient is not a reduction over a short axis.
        update = [
            sum(
                (gain * one[..., channel] for gain, one in zip(gains, corrections, strict=True)),
                RESIDUAL_SCALE * residual,
            )
            for channel, residual in enumerate((red, green, blue))
        ]
        return 4 * t * (1 - t) * compute_difference_gate(first, last) * jnp.stack(update, axis=-1)


def _compute_blend_derivatives(
    first: Frames, last: Frames, mask: Float[Array, "n h w 1"]
) -> list[Frames]:
    """The blend's derivatives by the mask, and by each flow in x and y."""
    derivatives = [materialise((last - first) / 2)]
    for weight, warped in ((mask, first), (1 - mask, last)):
        right, left, below, above = shift_image(warped, AXIAL_OFFSETS)
        derivatives += [materialise(weight * slope / 2) for slope in (right - left, below - above)]
    return derivatives


def _compute_blur_residuals(frame: Frames, state: State) -> list[Frames]:
    """The frame blurred in x, in y and along the motion, each minus the frame."""
    right, left, below, above = shift_image(frame, AXIAL_OFFSETS)
    radius = materialise(MOTION_BLUR_RADIUS * (state.flow_to_last - state.flow_to_first))
    pairs = (right, left), (below, above), (warp(frame, radius), warp(frame, -radius))
    return [materialise((one + other) / 2 - frame) for one, other in pairs]
