"""The bilinear backward warp, w(I, F) in the paper, with a custom VJP."""

import functools
import operator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Num

from rrpn_jax.ops import bilinear
from rrpn_jax.ops.dtypes import to_supported_dtype

IMPLEMENTATIONS = ("xla", "triton", "interpret")


def warp(
    image: Float[Array, "n h w c"], flow: Float[Array, "n h w 2"], *, implementation: str = "xla"
) -> Float[Array, "n h w c"]:
    """Returns `image` at p + flow(p) for each pixel p, clamped at the border.

    `flow` is (dx, dy) in pixels. The result has the image's type; coordinates and sums are
    float32. An infinite flow reads the border, and a NaN gives NaN at that pixel alone.
    "triton" is a kernel for GPUs, and "interpret" runs that kernel slowly on any device.
    """
    return _warp_batch(to_supported_dtype(image), to_supported_dtype(flow), implementation)


@functools.partial(jax.jit, static_argnames="implementation")
def _warp_batch(
    image: Float[Array, "n h w c"], flow: Float[Array, "n h w 2"], implementation: str
) -> Float[Array, "n h w c"]:
    if implementation not in IMPLEMENTATIONS:
        raise ValueError(f"implementation must be one of {IMPLEMENTATIONS}, not {implementation!r}")
    if image.ndim != 4 or flow.shape != (*image.shape[:3], 2):
        raise ValueError(
            "warp takes an image (N, H, W, C) and a flow (N, H, W, 2), "
            f"not {image.shape} and {flow.shape}"
        )
    if not jnp.issubdtype(image.dtype, jnp.floating):
        raise TypeError(f"warp takes a floating-point image, not {image.dtype}")
    # A gather with a batch index would make a sharded program all-gather the batch.
    return jax.vmap(functools.partial(_warp_image, implementation))(image, flow.astype(jnp.float32))


def sample_bilinear(
    image: Num[Array, "h w c"], x: Float[Array, "*points"], y: Float[Array, "*points"]
) -> Float[Array, "*points c"]:
    """Samples one image bilinearly at (`x`, `y`), clamped at the border, as float32."""
    cell = bilinear.locate_cells(image.shape, x, y)
    return bilinear.interpolate_corners(_gather_corners(image, cell), cell)


def compute_in_bounds_mask(flow: Float[Array, "n h w 2"]) -> Float[Array, "n h w 1"]:
    """1 where p + flow(p) lies within the frame, and 0 elsewhere."""
    x, y = jax.vmap(_compute_positions)(flow)
    height, width = flow.shape[1:3]
    inside = (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
    return inside[..., None].astype(jnp.float32)


def _compute_positions(
    flow: Float[Array, "h w 2"],
) -> tuple[Float[Array, "h w"], Float[Array, "h w"]]:
    rows, columns = (jax.lax.broadcasted_iota(jnp.float32, flow.shape[:2], axis) for axis in (0, 1))
    return flow[..., 0] + columns, flow[..., 1] + rows


def _gather_corners(
    image: Num[Array, "h w c"], cell: bilinear.Cell
) -> list[Float[Array, "*points c"]]:
    height, width, channels = image.shape
    pixels = image.reshape(height * width, channels)
    return [
        pixels.at[cell.corner + offset]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
        .astype(jnp.float32)
        for offset in bilinear.get_corner_offsets(height, width)
    ]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _warp_image(
    implementation: str, image: Float[Array, "h w c"], flow: Float[Array, "h w 2"]
) -> Float[Array, "h w c"]:
    if implementation == "xla":
        return sample_bilinear(image, *_compute_positions(flow)).astype(image.dtype)
    from rrpn_jax.ops import warp_kernel

    return warp_kernel.warp_image(image, flow, implementation == "interpret")


def _compute_flow_gradient(
    image: Float[Array, "h w c"], flow: Float[Array, "h w 2"], cotangent: Float[Array, "h w c"]
) -> Float[Array, "h w 2"]:
    x, y = _compute_positions(flow)
    cell = bilinear.locate_cells(image.shape, x, y)
    # One reduction over all four corners fuses with the gathers; four sums are ten times slower.
    sums = jax.lax.reduce(
        [corner * cotangent for corner in _gather_corners(image, cell)],
        [jnp.float32(0)] * 4,
        lambda totals, terms: list(map(operator.add, totals, terms, strict=True)),
        dimensions=(2,),
    )
    return jnp.stack(bilinear.compute_derivatives(sums, cell, image.shape, x, y), axis=-1)


def _compute_image_gradient(
    flow: Float[Array, "h w 2"], cotangent: Float[Array, "h w c"]
) -> Float[Array, "h w c"]:
    height, width, channels = cotangent.shape

    def scatter(total: Array, corner: Array, x: Array, y: Array, values: Array) -> Array:
        weights = (1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y
        for offset, weight in zip(bilinear.get_corner_offsets(height, width), weights, strict=True):
            total = total.at[corner + offset].add(
                weight[..., None] * values, mode="promise_in_bounds", wrap_negative_indices=False
            )
        return total

    def scatter_in_bands(total: Array, *fields: Array) -> Array:
        # A CPU scatters serially anyway, and a few rows at a time stay in its cache.
        rows = min(8, height)
        band_count = height // rows

        def add_band(band: Array, total: Array) -> Array:
            slice_rows = functools.partial(
                jax.lax.dynamic_slice_in_dim, allow_negative_indices=False
            )
            return scatter(total, *(slice_rows(field, band * rows, rows) for field in fields))

        total = jax.lax.fori_loop(0, band_count, add_band, total)
        return scatter(total, *(field[band_count * rows :] for field in fields))

    cell = bilinear.locate_cells(cotangent.shape, *_compute_positions(flow))
    zeros = jnp.zeros((height * width, channels), jnp.float32)
    total = jax.lax.platform_dependent(
        zeros, *cell, cotangent, cpu=scatter_in_bands, default=scatter
    )
    return total.reshape(cotangent.shape)


def _warp_forward(
    implementation: str, image: Array, flow: Array
) -> tuple[Array, tuple[Array, Array]]:
    return _warp_image(implementation, image, flow), (image, flow)


def _warp_backward(
    implementation: str, inputs: tuple[Array, Array], cotangent: Array
) -> tuple[Array, Array]:
    # Under jit, an unused gradient is eliminated; usually the image's costly scatter.
    # The barrier stops XLA from sharing the forward gathers: storing them costs more than a reread.
    image, flow = jax.lax.optimization_barrier(inputs)
    cotangent_f32 = cotangent.astype(jnp.float32)
    image_gradient = _compute_image_gradient(flow, cotangent_f32).astype(image.dtype)
    if implementation == "xla":
        return image_gradient, _compute_flow_gradient(image, flow, cotangent_f32)
    from rrpn_jax.ops import warp_kernel

    interpret = implementation == "interpret"
    return image_gradient, warp_kernel.compute_flow_gradient(image, flow, cotangent, interpret)


_warp_image.defvjp(_warp_forward, _warp_backward)
