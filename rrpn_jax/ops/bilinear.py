"""Bilinear sampling arithmetic, used by both the XLA warp and the GPU kernel."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Points = Float[Array, "*points"]


class Cell(NamedTuple):
    """The 2x2 block that each point reads: its top-left flat index and fractional offsets."""

    corner: Int[Array, "*points"]
    x: Points
    y: Points


def locate_cells(shape: tuple[int, ...], x: Points, y: Points) -> Cell:
    def split_coordinate(position: Points, size: int) -> tuple[Array, Points]:
        # Each `where` is one x86 instruction; `clip` needs three to handle NaN.
        position = jnp.where(position < 0, 0, position)
        position = jnp.where(position > size - 1, size - 1, position)
        # Clamping the integer too keeps even a NaN's arbitrary index in bounds.
        low = jnp.minimum(_floor_to_int(position, size), max(size - 2, 0))
        return low, position - low.astype(jnp.float32)

    (row, y), (column, x) = split_coordinate(y, shape[0]), split_coordinate(x, shape[1])
    return Cell(row * shape[1] + column, x, y)


def get_corner_offsets(height: int, width: int) -> tuple[int, ...]:
    """Flat index offsets of a cell's top-left, top-right, bottom-left and bottom-right pixels."""
    right, down = int(width > 1), width * (height > 1)
    return 0, right, down, down + right


def interpolate_corners(
    corners: Sequence[Float[Array, "*points c"]], cell: Cell
) -> Float[Array, "*points c"]:
    top_left, top_right, bottom_left, bottom_right = corners
    top = _lerp(top_left, top_right, cell.x[..., None])
    bottom = _lerp(bottom_left, bottom_right, cell.x[..., None])
    return _lerp(top, bottom, cell.y[..., None])


def compute_derivatives(
    corners: Sequence[Points], cell: Cell, shape: tuple[int, ...], x: Points, y: Points
) -> tuple[Points, Points]:
    """The x and y derivatives of `interpolate_corners`. Zero where the border clamps."""
    top_left, top_right, bottom_left, bottom_right = corners
    d_dx = _lerp(top_right - top_left, bottom_right - bottom_left, cell.y)
    d_dy = _lerp(bottom_left - top_left, bottom_right - top_right, cell.x)
    return (
        jnp.where((x > 0) & (x < shape[1] - 1), d_dx, 0),
        jnp.where((y > 0) & (y < shape[0] - 1), d_dy, 0),
    )


def _floor_to_int(position: Points, size: int) -> Int[Array, "*points"]:
    if size > 2**23:
        return jnp.maximum(position.astype(jnp.int32), 0)
    # Past 2**23 a float's low bits are its integer. XLA's own conversion does not vectorise.
    return jax.lax.bitcast_convert_type(jnp.floor(position) + 2**23, jnp.int32) & (2**23 - 1)


def _lerp(low: Array, high: Array, fraction: Array) -> Array:
    # Each end is used once, so XLA fuses its gather instead of storing it.
    return low * (1 - fraction) + high * fraction
