"""Documented input limits. This module does not import JAX, so validation is fast."""

import numbers

from rrpn_jax.errors import InputError

MAX_LEVELS = 10
MAX_FACTOR = 64
MAX_CRF = 51
DEFAULT_CRF = 16
# The supported output codecs, each with its FFmpeg encoders.
CODECS = {
    "h264": ("libx264", "libx264rgb"),
    "hevc": ("libx265",),
    "vp9": ("libvpx-vp9",),
    "av1": ("libsvtav1",),
    "ffv1": ("ffv1",),
    "prores": ("prores_ks",),
    "png": ("png",),
}
# Admits 8K (8192 x 4320) in either orientation.
MAX_PIXELS = 36_000_000


def check_levels(levels: int) -> None:
    check_integer("levels", levels, 1, MAX_LEVELS)


def check_factor(factor: int) -> None:
    check_integer("factor", factor, 1, MAX_FACTOR)


def check_crf(crf: int) -> None:
    check_integer("crf", crf, 0, MAX_CRF)


def check_frame_size(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise InputError(f"frames must have 1 to {MAX_PIXELS:,} pixels, not {width}x{height}")


def check_integer(name: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, numbers.Integral) or not low <= value <= high:
        raise InputError(f"{name} must be an integer from {low} to {high}, not {value}")
