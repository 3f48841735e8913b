"""A convolution whose gradient stays fast inside a scan.

JAX writes a convolution's gradients as convolutions with permuted axes. XLA's CPU compiler
rearranges those for its fast kernels at a program's top level only; inside a loop or a branch they
run about ten times slower. The gradients here are NHWC convolutions already.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.ops.fusion import materialise

Kernel = Float[Array, "k k c d"]


def get_compiler_options(platform: str) -> dict[str, Any]:
    """On a CPU, Eigen convolves faster than XLA's default, especially for a kernel's gradient.

    An unknown option is an error, so it is given only to the versions that are known to have it.
    """
    is_supported = platform == "cpu" and jax.__version_info__ < (0, 13)
    return {"xla_cpu_experimental_ynn_fusion_type": ""} if is_supported else {}


def _convolve_nhwc(
    image: Array, kernel: Array, stride: int, padding: Sequence[tuple[int, int]], *dilations: int
) -> Array:
    image_dilation, kernel_dilation = ((step, step) for step in dilations)
    return jax.lax.conv_general_dilated(
        image, kernel, (stride, stride), padding, image_dilation, kernel_dilation,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )  # fmt: skip


def get_kernel_radius(kernel: Kernel, dilation: int) -> int:
    """The distance in pixels from the kernel's centre to its outermost tap."""
    return dilation * (len(kernel) // 2)


def _convolve(
    image: Float[Array, "n h w c"], kernel: Kernel, stride: int, dilation: int, margin: int
) -> Float[Array, "n y x d"]:
    """Correlates with an odd, square kernel, with `stride` and a zero padding of `margin`."""
    return _convolve_nhwc(image, kernel, stride, [(margin, margin)] * 2, 1, dilation)


def _convolve_forward(image: Array, kernel: Kernel, *geometry: int) -> tuple[Array, tuple]:
    return _convolve(image, kernel, *geometry), (image, kernel)


def _convolve_backward(
    stride: int, dilation: int, margin: int, inputs: tuple, cotangent: Array
) -> tuple[Array, Kernel]:
    def compute_nhwc_vjp(image: Array, kernel: Kernel, cotangent: Array) -> tuple[Array, Kernel]:
        span = 2 * get_kernel_radius(kernel, dilation)
        # The trailing pixels that the last stride does not cover.
        remainders = [(size + 2 * margin - span - 1) % stride for size in image.shape[1:3]]
        flipped = materialise(jnp.flip(kernel, (0, 1)).swapaxes(2, 3))
        padding = [(span - margin, span - margin + remainder) for remainder in remainders]
        image_gradient = _convolve_nhwc(cotangent, flipped, 1, padding, stride, dilation)
        # For the kernel gradient, the batch is the channel axis and the cotangent is the kernel.
        transposed_image = materialise(image.swapaxes(0, 3))
        as_kernel = materialise(jnp.moveaxis(cotangent, 0, 2))
        padding = [(margin, margin - remainder) for remainder in remainders]
        kernel_gradient = materialise(
            _convolve_nhwc(transposed_image, as_kernel, dilation, padding, 1, stride)
        )
        return image_gradient, jnp.moveaxis(kernel_gradient, 0, 2)

    def compute_default_vjp(image: Array, kernel: Kernel, cotangent: Array) -> tuple[Array, Kernel]:
        forward = functools.partial(_convolve, stride=stride, dilation=dilation, margin=margin)
        return jax.vjp(forward, image, kernel)[1](cotangent)

    return jax.lax.platform_dependent(
        *inputs, cotangent, cpu=compute_nhwc_vjp, default=compute_default_vjp
    )


convolve = jax.custom_vjp(_convolve, nondiff_argnums=(2, 3, 4))
convolve.defvjp(_convolve_forward, _convolve_backward)
