"""Interpolation of planar YUV, RGB and grey frames.

YUV goes to RGB and back by one unclipped matrix and its inverse, so the round trip shifts no
colour for any actual matrix and range, and interpolated frames match the input frames.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt

from rrpn_jax.model.interpolator import Interpolator
from rrpn_jax.model.level import Frames
from rrpn_jax.model.pyramid import upsample_output
from rrpn_jax.model.storage.programs import DiskCachedJit
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import get_size
from rrpn_jax.ops.warp import warp
from rrpn_jax.video.pixels import FormatInfo

Planes = list[UInt[Array, "h w"]]
Values = list[Float[Array, "h w"]]

# For each family: the code values of black and the matrix to RGB, at 8 bits. YUV uses BT.709.
_COLOUR_SPACES = {
    "yuv": (
        (16, 128, 128),
        np.array([[1, 0, 1.5748], [1, -0.1873, -0.4681], [1, 1.8556, 0]]) / [219, 224, 224],
    ),
    "rgb": ((0, 0, 0), np.array([[0, 0, 1], [1, 0, 0], [0, 1, 0]]) / 255),
    "grey": ((0,), np.ones((3, 1)) / 255),
}


def interpolate_planes(
    model: Interpolator,
    first: Planes,
    last: Planes,
    t: np.float32,
    levels: int | None,
    format_info: FormatInfo,
) -> Planes:
    """The planes at time `t`, in the planar format of `first` and `last`."""
    # Most alpha planes are fully opaque, and the RGB path is more accurate.
    if format_info.alpha and all(
        np.asarray(planes[-1]).min() == 2**format_info.bits - 1 for planes in (first, last)
    ):
        opaque = interpolate_planes(
            model, first[:-1], last[:-1], t, levels, format_info._replace(alpha=False)
        )
        return [*opaque, first[-1]]
    return _interpolate_planes(model, first, last, t, levels=levels, format_info=format_info)


@DiskCachedJit
def _interpolate_planes(
    model: Interpolator,
    first: Planes,
    last: Planes,
    t: Float[Array, ""],
    levels: int | None,
    format_info: FormatInfo,
) -> Planes:
    size, depth_scale, peak = first[0].shape, 2 ** (format_info.bits - 8), 2**format_info.bits - 1
    offsets, matrix = _COLOUR_SPACES[format_info.family]

    def to_rgb(planes: Planes) -> Frames:
        values = [
            _upsample_plane(plane.astype(jnp.float32), size) / depth_scale - offset
            for plane, offset in zip(planes, offsets, strict=False)
        ]
        return materialise(jnp.stack(_apply_matrix(matrix, values), axis=-1)[None])

    pair, opacity = (to_rgb(first), to_rgb(last)), []
    if format_info.alpha:
        alphas = [planes[-1][None, ..., None] / peak for planes in (first, last)]
        frame, alpha = _interpolate_with_alpha(model, pair, alphas, t, levels)
        opacity = [peak * alpha[0, ..., 0]]
    else:
        frame = model.apply(model.params, *pair, t, levels).frame
    values = _apply_matrix(
        np.linalg.pinv(matrix), list(jnp.unstack(materialise(frame[0]), axis=-1))
    )
    codes = [
        (_downsample_plane(plane, template.shape) + offset) * depth_scale
        for plane, offset, template in zip(values, offsets, first, strict=False)
    ]
    return [jnp.round(plane).clip(0, peak).astype(first[0].dtype) for plane in codes + opacity]


def _interpolate_with_alpha(
    model: Interpolator,
    pair: tuple[Frames, Frames],
    alphas: list[Float[Array, "1 h w 1"]],
    t: Float[Array, ""],
    levels: int | None,
) -> tuple[Frames, Float[Array, "1 h w 1"]]:
    """Estimates flow on a grey background, and warps premultiplied colour to avoid fringes."""
    first, last = (0.5 + a * (rgb - 0.5) for rgb, a in zip(pair, alphas, strict=True))
    finest = model.apply(model.params, first, last, t, levels).levels[-1]
    *flows, mask = upsample_output(finest, get_size(first))
    # The epsilon preserves the colour of fully transparent pixels.
    from_first, from_last = (
        warp(jnp.concatenate([rgb * (a + 1e-3), a + 1e-3], axis=-1), flow)
        for rgb, a, flow in zip(pair, alphas, flows, strict=True)
    )
    weighted, weight = jnp.split(mask * from_first + (1 - mask) * from_last, [3], axis=-1)
    return weighted / weight, weight - 1e-3


def _apply_matrix(matrix: Float[np.ndarray, "outputs inputs"], planes: Values) -> Values:
    # Not a matmul: accelerators would round it by more than a code value.
    rows = ([w * plane for w, plane in zip(row, planes, strict=True)] for row in matrix.tolist())
    return [sum(row[1:], row[0]) for row in rows]


def _upsample_plane(plane: Float[Array, "y x"], size: tuple[int, ...]) -> Float[Array, "h w"]:
    for axis in (0, 1):
        plane = jnp.repeat(plane, _get_subsampling(size[axis], plane.shape[axis]), axis)
    return plane[: size[0], : size[1]]


def _downsample_plane(plane: Float[Array, "h w"], size: tuple[int, ...]) -> Float[Array, "y x"]:
    """The exact inverse of `_upsample_plane`."""
    for axis in (0, 1):
        if (step := _get_subsampling(plane.shape[axis], size[axis])) > 1:
            starts = step * jnp.arange(size[axis])
            taps = [plane.take(starts + tap, axis, mode="clip") for tap in range(step)]
            plane = sum(taps[1:], taps[0]) / step
    return plane


def _get_subsampling(luma_size: int, plane_size: int) -> int:
    return next(step for step in (1, 2, 4) if step * plane_size >= luma_size)
