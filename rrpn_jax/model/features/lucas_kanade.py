"""The damped Lucas-Kanade step between two frames that are nearly aligned."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from rrpn_jax.model.level import Flow, Frames
from rrpn_jax.ops.fusion import materialise
from rrpn_jax.ops.resample import AXIAL_OFFSETS, shift_image

# Products of the luma's derivatives in x, y and time: xx, xy, yy, xt, yt and tt.
Moments = Float[Array, "6 n h w 1"]


def compute_luma(frames: Frames) -> Float[Array, "n h w 1"]:
    return 0.3 * frames[..., :1] + 0.5 * frames[..., 1:2] + 0.2 * frames[..., 2:]


def compute_moments(first: Frames, last: Frames) -> Moments:
    """Each pixel's moments. The blur that the caller applies defines the window."""
    mean, t = compute_luma(first + last) / 2, materialise(compute_luma(last - first))
    right, left, below, above = shift_image(mean, AXIAL_OFFSETS)
    x, y = (right - left) / 2, (below - above) / 2
    return materialise(jnp.stack([x * x, x * y, y * y, x * t, y * t, t * t]))


def shift_moments(moments: Moments, motion: Flow) -> Moments:
    """The linearised moments after an additional warp by `motion`. tt is not updated."""
    xx, xy, yy, xt, yt, tt = moments
    u, v = motion[..., :1], motion[..., 1:]
    return jnp.stack([xx, xy, yy, xt + xx * u + xy * v, yt + xy * u + yy * v, tt])


def solve_motion(window: Moments, damping: float | Float[Array, "n h w 1"]) -> Flow:
    """The least-squares motion from the first frame to the last within a window."""
    xx, xy, yy, xt, yt, _ = window
    xx, yy = xx + damping, yy + damping
    determinant = xx * yy - xy * xy
    return jnp.concatenate([xy * yt - yy * xt, xy * xt - xx * yt], axis=-1) / determinant
