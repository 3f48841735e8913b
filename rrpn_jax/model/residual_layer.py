"""The network of the paper's Figure 4: a siamese extractor, a U-Net and a context network."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Key

from rrpn_jax.model.gradients import stop_training_gradient
from rrpn_jax.model.level import Frames, State, Time, compute_occlusion_mask
from rrpn_jax.model.unet import Conv
from rrpn_jax.ops.convolve import Kernel
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import Image, blur_3x3, get_size, upsample_2x

# Two flows and the mask.
Fields = Float[Array, "n h w 5"]
DILATIONS = (2, 4, 8, 1)
# Networks see flows level off at about this many pixels, so that no depth shows them new values.
FLOW_SCALE = 8
CONTRAST_FLOOR = 0.003
# The coarser path starts at this weight beside a skip, so that it adds little noise as it learns.
COARSE_START = 0.1


def state_features(state: State, t: Time) -> Fields:
    flows = [jnp.tanh(flow / FLOW_SCALE) for flow in state[:2]]
    return jnp.concatenate([*flows, 2 * compute_occlusion_mask(state, t) - 1], axis=-1)


class NormalisedConv(nn.Module):
    """Convolution, batch normalisation and leaky ReLU. Only the statistics depend on the role."""

    features: int
    dtype: str
    axis_name: str | None
    size: int = 3
    stride: int = 1
    dilation: int = 1
    kernel_init: Callable[..., Array] = nn.linear.default_kernel_init

    @nn.compact
    def __call__(self, image: Image, role: int) -> Float[Array, "n y x features"]:
        # With zero padding, a small crop's statistics would differ from a full frame's.
        conv = Conv(
            self.features, self.dtype, self.size, self.stride, self.dilation,
            use_bias=False, repeat_edges=True, kernel_init=self.kernel_init,
        )  # fmt: skip
        normalised = nn.BatchNorm(
            use_running_average=not self.is_mutable_collection("batch_stats"),
            momentum=0.95,
            use_bias=False,
            use_scale=False,
            axis_name=self.axis_name,
            name=f"role_{role}",
        )(conv(image))
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        return materialise(nn.leaky_relu(normalised * scale + bias, 0.1).astype(self.dtype))


def _edge_filters(key: Key[Array, ""], shape: tuple[int, ...]) -> Kernel:
    """Random, but blind to flat colour, which would drown the slopes that show motion."""
    kernel = nn.linear.default_kernel_init(key, shape)
    kernel = 0.2 * kernel + kernel.mean(axis=2, keepdims=True)
    return 2 * (kernel - kernel.mean(axis=(0, 1)))


def _near_identity(key: Key[Array, ""], shape: tuple[int, ...]) -> Kernel:
    return (0.1 * nn.linear.default_kernel_init(key, shape)).at[1, 1].add(jnp.eye(shape[-1]))


class Extractor(nn.Module):
    """Three layers that both warped frames pass through."""

    width: int
    dtype: str
    axis_name: str | None

    @nn.compact
    def __call__(self, first: Frames, last: Frames, role: int) -> tuple[Image, Image]:
        # A pair stays side by side in the batch, and so on one device.
        features = 2 * jnp.stack([first, last], axis=1).reshape(-1, *first.shape[1:]) - 1
        for init in (_edge_filters, _near_identity, _near_identity):
            layer = NormalisedConv(self.width, self.dtype, self.axis_name, kernel_init=init)
            features = layer(features, role)
        pairs = features.reshape(-1, 2, *features.shape[1:])
        return pairs[:, 0], pairs[:, 1]


def _compared(one: Image, other: Image) -> tuple[Image, Image]:
    """The pair's detail and its difference, at unit contrast: motion looks alike in any light."""
    mean, difference = (one + other) / 2, other - one
    detail = 2 * (mean - blur_3x3(mean))
    energy = blur_3x3((detail**2 + difference**2 / 2).mean(axis=-1, keepdims=True))
    gain = materialise(stop_training_gradient(jax.lax.rsqrt(energy + CONTRAST_FLOOR)))
    return gain * detail, gain * difference


class ResidualLayer(nn.Module):
    """Equation 2: the residual flows and mask, from the warped frames and the state so far."""

    extractor_width: int
    widths: tuple[int, ...]
    dilated_width: int
    dtype: str
    axis_name: str | None

    @nn.compact
    def __call__(self, first: Frames, last: Frames, state: Fields, role: int) -> Fields:
        block = functools.partial(NormalisedConv, dtype=self.dtype, axis_name=self.axis_name)
        head = functools.partial(
            Conv, 5, self.dtype, repeat_edges=True, kernel_init=nn.initializers.zeros
        )
        extractor = Extractor(self.extractor_width, self.dtype, self.axis_name, name="extractor")
        features = jnp.concatenate([*_compared(*extractor(first, last, role)), state], axis=-1)

        skips = []
        for stage, width in enumerate(self.widths):
            size = 3 if stage else 7
            features = block(width, size=size, stride=2, name=f"down_{stage}")(features, role)
            features = block(width, size=size, name=f"encode_{stage}")(features, role)
            skips.append(features)
        for stage, skip in reversed(list(enumerate(skips[:-1]))):
            start = nn.initializers.constant(COARSE_START)
            weight = self.param(f"coarse_weight_{stage}", start, features.shape[-1:])
            features = jnp.concatenate(
                [upsample_2x(weight * features, get_size(skip)), skip], axis=-1
            )
            for name in ("up", "decode"):
                features = block(self.widths[stage], name=f"{name}_{stage}")(features, role)
        residual = head(name="head")(features)

        features = jnp.concatenate([features, residual], axis=-1)
        for dilation in DILATIONS[:-1]:
            layer = block(self.dilated_width, dilation=dilation, name=f"dilated_{dilation}")
            features = layer(features, role)
        residual += head(dilation=DILATIONS[-1], name="dilated_head")(features)
        return upsample_2x(residual.astype(jnp.float32), get_size(first))
