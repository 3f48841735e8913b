"""The warp and its flow gradient as Pallas kernels, for Triton on a GPU.

A program processes consecutive pixels with all their channels, so it locates each cell once and
its reads coalesce. A tile's padding rows and columns repeat the last valid one. They
write the same values again, so nothing needs a mask or an atomic operation.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array, Float, Int

from rrpn_jax.ops import bilinear

VALUES_PER_PROGRAM = 1024
Shape = tuple[int, ...]


def warp_image(
    image: Float[Array, "h w c"], flow: Float[Array, "h w 2"], interpret: bool
) -> Float[Array, "h w c"]:
    return _launch_kernel(_warp_kernel, image, interpret, image, flow)


def compute_flow_gradient(
    image: Float[Array, "h w c"],
    flow: Float[Array, "h w 2"],
    cotangent: Float[Array, "h w c"],
    interpret: bool,
) -> Float[Array, "h w 2"]:
    return _launch_kernel(_flow_gradient_kernel, flow, interpret, image, flow, cotangent)


def _warp_kernel(shape: Shape, image: Any, flow: Any, output: Any) -> None:
    tile = _read_tile(shape, image, flow)
    output[tile.values] = bilinear.interpolate_corners(tile.corners, tile.cell).astype(output.dtype)


def _flow_gradient_kernel(shape: Shape, image: Any, flow: Any, cotangent: Any, output: Any) -> None:
    tile = _read_tile(shape, image, flow)
    is_valid = jnp.arange(_get_tile_shape(shape)[1])[None] < shape[2]
    weights = jnp.where(is_valid, cotangent[tile.values].astype(jnp.float32), 0)
    sums = [(corner * weights).sum(axis=1) for corner in tile.corners]
    derivatives = bilinear.compute_derivatives(sums, tile.cell, shape, tile.x, tile.y)
    for axis, derivative in enumerate(derivatives):
        output[2 * tile.pixels + axis] = derivative


class _Tile(NamedTuple):
    """A program's flat pixel and value indices, sample positions, and gathered corners."""

    pixels: Int[Array, " p"]
    values: Int[Array, "p c"]
    x: Float[Array, " p"]
    y: Float[Array, " p"]
    cell: bilinear.Cell
    corners: list[Float[Array, "p c"]]


def _read_tile(shape: Shape, image: Any, flow: Any) -> _Tile:
    (height, width, channels), (tile_size, lane_count) = shape, _get_tile_shape(shape)
    pixels = jnp.minimum(pl.program_id(0) * tile_size + jnp.arange(tile_size), height * width - 1)
    channel = jnp.minimum(jnp.arange(lane_count), channels - 1)[None]
    x = flow[2 * pixels] + jax.lax.rem(pixels, width).astype(jnp.float32)
    y = flow[2 * pixels + 1] + jax.lax.div(pixels, width).astype(jnp.float32)
    cell = bilinear.locate_cells(shape, x, y)
    corners = [
        image[(cell.corner + offset)[:, None] * channels + channel].astype(jnp.float32)
        for offset in bilinear.get_corner_offsets(height, width)
    ]
    return _Tile(pixels, pixels[:, None] * channels + channel, x, y, cell, corners)


def _get_tile_shape(shape: Shape) -> tuple[int, int]:
    """Pixels and channels. Triton needs powers of two."""
    lane_count = pl.next_power_of_2(shape[2])
    return max(VALUES_PER_PROGRAM // lane_count, 2), lane_count


def _launch_kernel(
    kernel: Callable[..., None], output_template: Array, interpret: bool, *inputs: Array
) -> Array:
    shape = inputs[0].shape
    if inputs[0].size >= 2**31:
        raise ValueError(f"the warp kernel needs under 2**31 values per image, not {shape}")
    call = pl.pallas_call(
        functools.partial(kernel, shape),
        jax.ShapeDtypeStruct((output_template.size,), output_template.dtype),
        grid=(pl.cdiv(shape[0] * shape[1], _get_tile_shape(shape)[0]),),
        interpret=interpret,
        compiler_params=None if interpret else _get_triton_params(),
    )
    return call(*(array.ravel() for array in inputs)).reshape(output_template.shape)


def _get_triton_params() -> Any:
    if jax.__version_info__ >= (0, 12):
        raise ValueError(f"JAX {jax.__version__} has no Triton back end; use implementation='xla'")
    return importlib.import_module("jax.experimental.pallas.triton").CompilerParams(num_warps=4)
