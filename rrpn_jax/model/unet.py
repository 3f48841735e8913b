"""A plain U-Net for images of any size."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.ops.convolve import convolve, get_kernel_radius
from rrpn_jax.ops.resample import Image, depth_to_space, get_size, pad_edges


class Conv(nn.Module):
    """Flax's `Conv`, on the convolution whose gradient stays fast inside the scan.

    Past the border it reads zeros, or with `repeat_edges` the nearest pixel.
    """

    features: int
    dtype: str
    size: int = 3
    stride: int = 1
    dilation: int = 1
    use_bias: bool = True
    repeat_edges: bool = False
    kernel_init: Callable[..., Array] = nn.linear.default_kernel_init

    @nn.compact
    def __call__(self, image: Float[Array, "n h w c"]) -> Float[Array, "n y x features"]:
        shape = (self.size, self.size, image.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, shape).astype(self.dtype)
        image, margin = image.astype(self.dtype), get_kernel_radius(kernel, self.dilation)
        if self.repeat_edges:
            image, margin = pad_edges(image, margin), 0
        output = convolve(image, kernel, self.stride, self.dilation, margin)
        if not self.use_bias:
            return output
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        # Added in float32, so that its gradient is summed in float32.
        return (output + bias).astype(self.dtype)


class UNet(nn.Module):
    """One stage for each of `widths`, each at half the size of the one before.

    Its last layer starts at zero, so an untrained network changes nothing.
    """

    widths: tuple[int, ...]
    outputs: int
    dtype: str

    @nn.compact
    def __call__(self, inputs: list[Image]) -> Float[Array, "n h w outputs"]:
        def conv(name: str, features: Array, width: int, stride: int = 1) -> Array:
            return nn.leaky_relu(Conv(width, self.dtype, stride=stride, name=name)(features), 0.1)

        def dense(name: str, features: Array, width: int) -> Array:
            return nn.Dense(width, dtype=self.dtype, name=name)(features)

        features = jnp.concatenate([part.astype(self.dtype) for part in inputs], axis=-1)
        features = nn.leaky_relu(dense("stem", features, self.widths[0]), 0.1)
        skips = []
        for stage, width in enumerate(self.widths):
            if stage:
                features = conv(f"down_{stage}", features, width, stride=2)
            features += conv(f"encode_{stage}", features, width)
            skips.append(features)
        for stage, skip in reversed(list(enumerate(skips[:-1]))):
            cells = dense(f"up_{stage}", features, 4 * self.widths[stage])
            features = skip + depth_to_space(cells, get_size(skip))
            features += conv(f"decode_{stage}", features, self.widths[stage])
        head = nn.Dense(
            self.outputs, dtype=self.dtype, kernel_init=nn.initializers.zeros, name="head"
        )
        return head(features).astype(jnp.float32)
